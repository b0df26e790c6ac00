#!/bin/bash
# Installs crit and the kubelet. It downloads binaries, because no package repository has the versions that crit supports.
set -euo pipefail
binaries="${KUBERNETES_BINARIES_URL:=https://dl.k8s.io}"
releases="${CRIT_URL:=https://github.com/criticalstack/crit/releases/download}"
version="${CRIT_VERSION:=1.0.9}"
kubernetes="$binaries/release/{{ .kubernetesVersion }}/bin/linux/amd64"

for program in kubelet kubectl; do
  curl -fsSL --retry 5 --output "/usr/bin/$program" "$kubernetes/$program"
  chmod +x "/usr/bin/$program"
done
curl -fsSL --retry 5 "$releases/v$version/crit_$version"_Linux_x86_64.tar.gz |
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
