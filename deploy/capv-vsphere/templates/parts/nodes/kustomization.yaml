# The node settings that clusters and the ClusterClass share. Each overlay prefixes the names with its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - machines.yaml
  - kubeadm.yaml

configMapGenerator:
  - name: nodes
    files: [name-host=name-host.sh, prepare-kube-vip=prepare-kube-vip.sh, install-csi=install-csi.sh]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}

replacements:
  - source: {kind: VSphereMachineTemplate, name: control-plane, fieldPath: spec}
    targets:
      - select: {kind: VSphereMachineTemplate, name: worker}
        fieldPaths: [spec]
  - source: {kind: ConfigMap, name: nodes, fieldPath: data.name-host}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.files.[path=/opt/cluster/name-host].content']
      - select: {kind: KubeadmConfigTemplate}
        fieldPaths: ['spec.template.spec.files.[path=/opt/cluster/name-host].content']
  - source: {kind: ConfigMap, name: nodes, fieldPath: data.prepare-kube-vip}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.files.[path=/opt/cluster/prepare-kube-vip].content']
  - source: {kind: ConfigMap, name: nodes, fieldPath: data.install-csi}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.files.[path=/opt/cluster/install-csi].content']
