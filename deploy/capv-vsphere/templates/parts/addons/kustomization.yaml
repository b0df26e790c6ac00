# The cluster's credentials, and what the workload cluster needs to use them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - addons.yaml

configMapGenerator:
  - name: ${CLUSTER_NAME}-cloud-provider
    files: [cloud-provider.yaml]
    options: {disableNameSuffixHash: true}
