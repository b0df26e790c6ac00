#!/bin/bash
# From Kubernetes 1.29, admin.conf has no rights until kubeadm has reached the endpoint, which kube-vip
# must first bring up. So on the first host kube-vip gets the credentials that need no grant.
set -euo pipefail
pod=/etc/kubernetes/manifests/kube-vip.yaml

if [[ -e $pod ]] && grep -qs '^kind: InitConfiguration' /run/kubeadm/kubeadm.yaml /etc/kubeadm.yml &&
  (($(kubeadm version --output=short | cut -d. -f2) >= 29)); then
  sed -i -E '/hostPath/ s|/admin.conf|/super-admin.conf|' "$pod"
fi
