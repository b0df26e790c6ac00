apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

configMapGenerator:
  - name: kube-vip
    files: [pod=pod.yaml]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}
