# Use this as a base, and point `images` at your own build. The CRDs are Hive's, so there are none here.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: hive-machineset

labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: hive-machineset

resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
