# kube-vip announces the control plane's elastic IP by BGP.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../default

configMapGenerator:
  - name: kube-vip
    files: [announce-endpoint=announce-endpoint.sh]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}

patches:
  - target: {kind: PacketCluster}
    patch: '- {op: replace, path: /spec/vipManager, value: KUBE_VIP}'
  - target: {kind: KubeadmControlPlane}
    patch: |-
      - op: add
        path: /spec/kubeadmConfigSpec/files/-
        value: {path: /opt/cluster/announce-endpoint, permissions: "0700", content: script}
      - op: replace
        path: /spec/kubeadmConfigSpec/postKubeadmCommands
        value: [/opt/cluster/announce-endpoint, /opt/cluster/install-cpem]

replacements:
  - source: {kind: ConfigMap, name: kube-vip, fieldPath: data.announce-endpoint}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.files.[path=/opt/cluster/announce-endpoint].content']
