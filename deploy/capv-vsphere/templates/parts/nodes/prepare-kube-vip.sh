#!/bin/bash
# From Kubernetes 1.29, admin.conf has no permissions until kubeadm has reached the endpoint. But kube-vip needs
# permissions to bring up that endpoint. So on the first host kube-vip uses super-admin.conf, which bypasses RBAC.
set -euo pipefail
pod=/etc/kubernetes/manifests/kube-vip.yaml

if [[ -e $pod ]] && grep -qs '^kind: InitConfiguration' /run/kubeadm/kubeadm.yaml /etc/kubeadm.yml &&
  (($(kubeadm version --output=short | cut -d. -f2) >= 29)); then
  sed -i -E '/hostPath/ s|/admin.conf|/super-admin.conf|' "$pod"
fi
