# A cluster that uses a ClusterClass, by default ../clusterclass-vsphere. Cluster API needs CLUSTER_TOPOLOGY=true.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - cluster.yaml
  - ../parts/addons
  - ../parts/kube-vip

configMapGenerator:
  - name: topology
    literals: [unused-path=/etc/hosts.unused]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}

replacements:
  - source: {kind: ConfigMap, name: kube-vip, fieldPath: data.pod}
    targets:
      - select: {kind: Cluster}
        fieldPaths: ['spec.topology.variables.[name=kubeVipPodManifest].value']
  # The class may already exist, and may not write kube-vip's hosts file. An empty file at /etc/hosts would stop
  # kube-vip. So the pod mounts the file elsewhere, and a class that writes the file moves the mount back.
  # The path is the only text between single quotes in the pod.
  - source: {kind: ConfigMap, name: topology, fieldPath: data.unused-path}
    targets:
      - select: {kind: Cluster}
        fieldPaths: ['spec.topology.variables.[name=kubeVipPodManifest].value']
        options: {delimiter: "'", index: 1}
