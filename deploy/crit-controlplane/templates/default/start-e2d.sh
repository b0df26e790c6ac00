#!/bin/bash
# Starts this host's etcd member. e2d cannot discover peers on Metal, so this script lists them through Metal's API.
set -euo pipefail
releases="${E2D_URL:=https://github.com/criticalstack/e2d/releases/download}"
version="${E2D_VERSION:=0.4.14}"
api="${METAL_API_URL:=https://api.equinix.com/metal/v1}"
project="${PROJECT_ID}"
cluster="${CLUSTER_NAME}"
# The controller writes this file, so that the size follows the CritControlPlane's replicas.
size=$(cat /var/lib/crit/e2d-size)
pki=/etc/kubernetes/pki/etcd

curl -fsSL --retry 5 "$releases/v$version/e2d_$version"_Linux_x86_64.tar.gz |
  tar -xz -C /usr/local/bin e2d

list_peers() {
  curl -fsS --get --header @<(echo 'X-Auth-Token: {{ .apiKey }}') \
    --data-urlencode "tag=capp:cluster-id:$cluster" --data per_page=1000 \
    "$api/projects/$project/devices" |
    jq -r '.devices[] | select(.tags | index("kubernetes.io/role:master"))
      | first(.ip_addresses[] | select(.management and .public and .address_family == 4)).address + ":7980"'
}
peers=
for _ in {1..120}; do
  peers=$(list_peers) && (($(wc -w <<<"$peers") >= size)) && break
  sleep 5
done

e2d pki gencerts --ca-cert "$pki/ca.crt" --ca-key "$pki/ca.key" --output-dir "$pki"
cat >/etc/systemd/system/e2d.service <<UNIT
[Service]
ExecStart=/usr/local/bin/e2d run --data-dir /var/lib/etcd \
  --required-cluster-size $size --bootstrap-addrs=$(paste -sd, <<<"$peers") \
  --ca-cert $pki/ca.crt --ca-key $pki/ca.key --server-cert $pki/server.crt --server-key $pki/server.key \
  --peer-cert $pki/peer.crt --peer-key $pki/peer.key
Restart=on-failure
RestartSec=30

[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --now e2d.service
