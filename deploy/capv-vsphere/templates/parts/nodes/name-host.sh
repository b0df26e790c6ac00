#!/bin/bash
# Sets the hostname to the VM's name, because the cloud provider looks up the VM by hostname.
set -euo pipefail

hostnamectl set-hostname "$1"
printf '%s\n' "127.0.0.1 localhost $1" '::1 localhost' >/etc/hosts
