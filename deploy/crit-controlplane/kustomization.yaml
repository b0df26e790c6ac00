# Use this as a base, and point `images` at your own build. One Deployment runs both controllers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: cabpc-system

# No common provider label: it would overwrite that of the control plane's CRD.
resources:
  - namespace.yaml
  - crds.yaml
  - rbac.yaml
  - deployment.yaml
