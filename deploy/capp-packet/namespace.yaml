apiVersion: v1
kind: Namespace
metadata:
  name: cluster-api-provider-packet-system
  labels:
    control-plane: controller-manager
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
