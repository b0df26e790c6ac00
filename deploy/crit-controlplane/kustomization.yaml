# Use this as a base, and point `images` at your own build. One Deployment runs both controllers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: cabpc-system

# There is no common provider label, because it would overwrite the label of the CritControlPlane CRD.
resources:
  - namespace.yaml
  - crds.yaml
  - rbac.yaml
  - deployment.yaml
