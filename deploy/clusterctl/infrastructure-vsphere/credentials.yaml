apiVersion: v1
kind: Secret
metadata:
  name: capv-manager-bootstrap-credentials
  namespace: capv-system
  labels:
    cluster.x-k8s.io/provider: infrastructure-vsphere
stringData:
  credentials.yaml: |
    username: ${VSPHERE_USERNAME}
    password: ${VSPHERE_PASSWORD}
