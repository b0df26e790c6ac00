#!/bin/bash
# Gives the host the name of its VM, by which the cloud provider finds it.
set -euo pipefail

hostnamectl set-hostname "$1"
printf '%s\n' "127.0.0.1 localhost $1" '::1 localhost' >/etc/hosts
