# Use this as a base: point `images` at your own build, and create the credentials Secret:
#
#   kubectl --namespace cluster-api-provider-packet-system create secret generic \
#     cluster-api-provider-packet-manager-api-credentials --from-file=PACKET_API_KEY=<file>
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: cluster-api-provider-packet-system

labels:
  # The Go provider's Deployment selects on this label, and a selector is immutable.
  - includeSelectors: true
    pairs:
      cluster.x-k8s.io/provider: infrastructure-packet

resources:
  - namespace.yaml
  - crds.yaml
  - rbac.yaml
  - deployment.yaml
