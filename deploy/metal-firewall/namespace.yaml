apiVersion: v1
kind: Namespace
metadata:
  name: extension-metal-firewall
  labels:
    gardener.cloud/role: extension
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
