# The cloud provider (CPEM) keeps the control plane's elastic IP on a healthy host.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../parts/metal
  - kubeadm.yaml

configMapGenerator:
  - name: kubeadm
    files: [install-kubeadm=install-kubeadm.sh]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}

replacements:
  - source: {kind: ConfigMap, name: metal, fieldPath: data.prepare-host}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.files.[path=/opt/cluster/prepare-host].content']
      - select: {kind: KubeadmConfigTemplate}
        fieldPaths: ['spec.template.spec.files.[path=/opt/cluster/prepare-host].content']
  - source: {kind: ConfigMap, name: kubeadm, fieldPath: data.install-kubeadm}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.files.[path=/opt/cluster/install-kubeadm].content']
      - select: {kind: KubeadmConfigTemplate}
        fieldPaths: ['spec.template.spec.files.[path=/opt/cluster/install-kubeadm].content']
  - source: {kind: ConfigMap, name: metal, fieldPath: data.install-cpem}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.files.[path=/opt/cluster/install-cpem].content']
  - source: {kind: ConfigMap, name: metal, fieldPath: data.hold-endpoint}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.files.[path=/opt/cluster/hold-endpoint].content']
