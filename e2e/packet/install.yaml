# What the tests in e2e/install need in order to start this provider from its manifests.
provider: capp-packet
environment:
  METAL_API_URL: http://127.0.0.1:1
objects:
  - apiVersion: v1
    kind: Secret
    metadata:
      name: cluster-api-provider-packet-manager-api-credentials
      namespace: cluster-api-provider-packet-system
    stringData: {PACKET_API_KEY: key}
