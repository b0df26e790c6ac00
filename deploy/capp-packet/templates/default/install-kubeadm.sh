#!/bin/bash
# Installs the Machine's version of Kubernetes, and sets the cgroup driver and pause image of containerd to match.
set -euo pipefail
packages="${KUBERNETES_PACKAGES_URL:=https://pkgs.k8s.io}"
version=$(tr -d v <<<'{{ .kubernetesVersion }}')
repository="$packages/core:/stable:/v$(cut -d. -f1,2 <<<"$version")/deb"

mkdir -p /etc/apt/keyrings /etc/containerd
curl -fsSL --retry 5 --output /etc/apt/keyrings/kubernetes.asc "$repository/Release.key"
echo "deb [signed-by=/etc/apt/keyrings/kubernetes.asc] $repository/ /" >/etc/apt/sources.list.d/kubernetes.list
export DEBIAN_FRONTEND=noninteractive
apt-get -o Acquire::Retries=5 update
apt-get -o Acquire::Retries=5 -o DPkg::Lock::Timeout=300 install --yes kube{let,adm,ctl}="$version-*"
apt-mark hold kubelet kubeadm kubectl

pause=$(kubeadm config images list --kubernetes-version "$version" | grep /pause:)
containerd config default |
  sed -E -e 's/(SystemdCgroup =).*/\1 true/' -e "s|(sandbox(_image)? =).*|\1 '$pause'|" >/etc/containerd/config.toml
systemctl restart containerd
