# kube-vip holds the control plane's address.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../external-loadbalancer
  - ../parts/kube-vip

patches:
  - target: {kind: KubeadmControlPlane}
    patch: |-
      - op: add
        path: /spec/kubeadmConfigSpec/files/0
        value: {path: /etc/kubernetes/manifests/kube-vip.yaml, permissions: "0644", content: pod}

replacements:
  - source: {kind: ConfigMap, name: kube-vip, fieldPath: data.pod}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.files.0.content']
