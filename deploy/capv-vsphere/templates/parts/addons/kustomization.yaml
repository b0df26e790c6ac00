# The cluster's vCenter credentials, and the cloud provider and CSI settings for the workload cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - addons.yaml

configMapGenerator:
  - name: ${CLUSTER_NAME}-cloud-provider
    files: [cloud-provider.yaml]
    options: {disableNameSuffixHash: true}
