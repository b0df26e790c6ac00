apiVersion: v1
kind: Secret
metadata:
  name: cluster-api-provider-packet-manager-api-credentials
  namespace: cluster-api-provider-packet-system
  labels:
    cluster.x-k8s.io/provider: infrastructure-packet
stringData:
  PACKET_API_KEY: ${PACKET_API_KEY}
