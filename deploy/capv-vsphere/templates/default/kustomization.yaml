# kube-vip serves the control plane endpoint.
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
      - op: add
        path: /spec/kubeadmConfigSpec/files/1
        value: {path: /etc/kube-vip.hosts, permissions: "0644", content: "127.0.0.1 localhost kubernetes\n"}

replacements:
  - source: {kind: ConfigMap, name: kube-vip, fieldPath: data.pod}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.files.0.content']
