# Use this as a base: point `images` at your own build, and set the mode in a ConfigMap. There is no default,
# because the wrong mode does harm; docs/providers/metal-firewall.md says how to choose.
#
#   kubectl --namespace extension-metal-firewall create configmap metal-firewall --from-literal=mode=external
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: extension-metal-firewall

labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: metal-firewall

resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
