# Use this as a base: point `images` at your own build, and create the credentials beside it:
#
#   kubectl --namespace cluster-api-provider-packet-system create secret generic \
#     cluster-api-provider-packet-manager-api-credentials --from-file=PACKET_API_KEY=<file>
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: cluster-api-provider-packet-system

labels:
  # A Deployment's selector cannot change, and the Go provider's has this label.
  - includeSelectors: true
    pairs:
      cluster.x-k8s.io/provider: infrastructure-packet

resources:
  - namespace.yaml
  - crds.yaml
  - rbac.yaml
  - deployment.yaml
