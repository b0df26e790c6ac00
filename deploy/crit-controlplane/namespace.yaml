apiVersion: v1
kind: Namespace
metadata:
  name: cabpc-system
  labels:
    cluster.x-k8s.io/provider: bootstrap-crit
    control-plane: controller-manager
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
