# Use this as a base: point `images` at your own build. It needs cert-manager, and its CRDs name this
# namespace. Clusters without an identityRef also need the default credentials, a YAML file with
# `username` and `password`:
#
#   kubectl --namespace capv-system create secret generic \
#     capv-manager-bootstrap-credentials --from-file=credentials.yaml=<file>
#
# The controller sends those credentials, and a VSphereClusterIdentity's, only to the vCenters in this ConfigMap:
#
#   kubectl --namespace capv-system create configmap capv-trusted-vcenters \
#     --from-literal=main='{server: <host>, thumbprint: "<thumbprint>"}'
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: capv-system

labels:
  # The Go provider's Deployment selects on this label, and a selector is immutable.
  - includeSelectors: true
    pairs:
      cluster.x-k8s.io/provider: infrastructure-vsphere

resources:
  - namespace.yaml
  - crds.yaml
  - policy.yaml
  - rbac.yaml
  - webhook.yaml
  - deployment.yaml
