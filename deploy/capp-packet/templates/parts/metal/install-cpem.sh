#!/bin/bash
# Installs the cloud provider. With the argument move-endpoint, it keeps the elastic IP on a healthy host.
set -euo pipefail
export KUBECONFIG=/etc/kubernetes/admin.conf
releases="${CPEM_URL:=https://github.com/equinix/cloud-provider-equinix-metal/releases/download}"

settings() {
  jq --null-input --arg duty "$1" --arg project "${PROJECT_ID}" --arg cluster "${CLUSTER_NAME}" '
    {apiKey: "{{ .apiKey }}", projectID: $project} + if $duty == "move-endpoint"
    then {eipTag: ("cluster-api-provider-packet:cluster-id:" + $cluster), eipHealthCheckUseHostIP: true}
    else {} end'
}

# A later host must not undo an upgrade, or a rotated key.
for _ in {1..60}; do
  kubectl --namespace kube-system get secret metal-cloud-config >/dev/null 2>&1 && exit 0
  kubectl apply --filename "$releases/${CPEM_VERSION:=v3.7.0}/deployment.yaml" &&
    settings "$*" | kubectl --namespace kube-system create secret generic metal-cloud-config \
      --from-file=cloud-sa.json=/dev/stdin &&
    exit 0
  sleep 5
done
exit 1
