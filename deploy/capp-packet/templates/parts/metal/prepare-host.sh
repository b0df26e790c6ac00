#!/bin/bash
# Prepares a stock Ubuntu for the kubelet: no swap, kernel modules, sysctls and containerd.
set -euo pipefail

swapoff --all
sed -i -E '/^[^#].*[[:space:]]swap[[:space:]]/ s/^/#/' /etc/fstab
printf '%s\n' overlay br_netfilter >/etc/modules-load.d/kubernetes.conf
systemctl restart systemd-modules-load
printf '%s = 1\n' net.ipv4.ip_forward net.bridge.bridge-nf-call-ip{,6}tables >/etc/sysctl.d/90-kubernetes.conf
sysctl --system

export DEBIAN_FRONTEND=noninteractive
apt-get -o Acquire::Retries=5 update
apt-get -o Acquire::Retries=5 -o DPkg::Lock::Timeout=300 install --yes conntrack containerd curl jq socat
