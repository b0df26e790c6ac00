#!/bin/bash
# Adds the elastic IP to the loopback interface, so that this host accepts traffic when Metal routes the IP to it.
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
