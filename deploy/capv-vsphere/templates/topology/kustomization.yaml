# A cluster of the class beside it. Cluster API needs CLUSTER_TOPOLOGY=true.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - cluster.yaml
  - ../parts/addons
  - ../parts/kube-vip

replacements:
  - source: {kind: ConfigMap, name: kube-vip, fieldPath: data.pod}
    targets:
      - select: {kind: Cluster}
        fieldPaths: ['spec.topology.variables.[name=kubeVipPodManifest].value']
