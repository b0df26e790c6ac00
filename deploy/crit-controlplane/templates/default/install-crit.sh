#!/bin/bash
# Installs crit, and a kubelet as crit expects it. No package repository has these versions any more.
set -euo pipefail
kubernetes="${KUBERNETES_BINARIES_URL:=https://dl.k8s.io}/release/{{ .kubernetesVersion }}/bin/linux/amd64"
version="${CRIT_VERSION:=1.0.9}"

for program in kubelet kubectl; do
  curl -fsSL --retry 5 --output "/usr/bin/$program" "$kubernetes/$program"
  chmod +x "/usr/bin/$program"
done
curl -fsSL --retry 5 \
  "${CRIT_URL:=https://github.com/criticalstack/crit/releases/download}/v$version/crit_$version"_Linux_x86_64.tar.gz |
  tar -xz -C /usr/local/bin crit

device=$(cloud-init query v1.instance_id)
cat >/etc/systemd/system/kubelet.service <<UNIT
[Unit]
After=containerd.service

[Service]
EnvironmentFile=-/var/lib/kubelet/crit-flags.env
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml \
  --kubeconfig=/etc/kubernetes/kubelet.conf --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
  --cloud-provider=external --provider-id=equinixmetal://$device \$KUBELET_CRIT_ARGS
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
UNIT
systemctl enable kubelet.service
