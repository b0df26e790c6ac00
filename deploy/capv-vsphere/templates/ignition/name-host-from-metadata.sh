#!/bin/bash
# Sets the hostname from the VM's metadata, because Flatcar has no cloud-init. kubeadm names the Node after the host.
set -euo pipefail
PATH=$PATH:/usr/share/oem/bin:/oem/bin

name=$(vmtoolsd --cmd 'info-get guestinfo.metadata' | base64 --decode | awk '$1 == "local-hostname:" { print $2 }')
/opt/cluster/name-host "$(tr -d "'\"" <<<"$name")"
