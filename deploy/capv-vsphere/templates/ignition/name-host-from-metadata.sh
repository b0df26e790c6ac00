#!/bin/bash
# Flatcar has no cloud-init to read the VM's metadata. kubeadm then takes the host's name for the Node.
set -euo pipefail
PATH=$PATH:/usr/share/oem/bin:/oem/bin

name=$(vmtoolsd --cmd 'info-get guestinfo.metadata' | base64 --decode | awk '$1 == "local-hostname:" { print $2 }')
/opt/cluster/name-host "$(tr -d "'\"" <<<"$name")"
