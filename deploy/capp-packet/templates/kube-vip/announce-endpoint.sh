#!/bin/bash
# Runs kube-vip, which announces the elastic IP to this host's BGP neighbours.
set -euo pipefail
metadata_service="${METAL_METADATA_URL:=https://metadata.platformequinix.com}"
image="${KUBE_VIP_IMAGE:=ghcr.io/kube-vip/kube-vip}:${KUBE_VIP_VERSION:=v0.8.1}"

# The neighbours appear once the controller has enabled BGP on this device.
for _ in {1..120}; do
  metadata=$(curl -fsSL "$metadata_service/metadata") &&
    session=$(jq --exit-status 'first(.bgp_neighbors[]? | select(.address_family == 4))' <<<"$metadata") &&
    break
  sleep 5
done
gateway=$(jq -r 'first(.network.addresses[] | select(.address_family == 4 and (.public | not))).gateway' <<<"$metadata")
field() { jq -r "$1" <<<"$session"; }

# The neighbours are reachable only through the private network.
cat >/etc/systemd/system/bgp-routes.service <<UNIT
[Unit]
After=network-online.target
Wants=network-online.target

[Service]
Type=oneshot
RemainAfterExit=yes
$(field '.peer_ips[]' | sed "s|.*|ExecStart=/bin/ip route replace & via $gateway|")

[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --now bgp-routes.service

ctr image pull "$image"
pod=$(ctr run --rm --net-host "$image" kube-vip /kube-vip manifest pod \
  --controlplane --bgp --interface lo --cidr 32 --vip '{{ .controlPlaneEndpoint }}' \
  --bgpRouterID "$(field .customer_ip)" --localAS "$(field .customer_as)" \
  --peerAddress "$(field '.peer_ips[0]')" --peerAS "$(field .peer_as)")
sed -E "s|(image:).*|\1 $image|" <<<"$pod" >/etc/kubernetes/manifests/kube-vip.yaml
