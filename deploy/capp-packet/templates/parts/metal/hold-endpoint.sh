#!/bin/bash
# Metal routes the elastic IP to one host at a time, and that host must know it as its own.
set -euo pipefail

cat >/etc/systemd/system/control-plane-endpoint.service <<'UNIT'
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/ip address replace {{ .controlPlaneEndpoint }}/32 dev lo

[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --now control-plane-endpoint.service
