#!/bin/bash
# Installs the cloud provider. With the argument move-endpoint, the cloud provider keeps the elastic IP on a healthy host.
set -euo pipefail
export KUBECONFIG=/etc/kubernetes/admin.conf
releases="${CPEM_URL:=https://github.com/equinix/cloud-provider-equinix-metal/releases/download}"
version="${CPEM_VERSION:=v3.7.0}"
project="${PROJECT_ID}"
cluster="${CLUSTER_NAME}"

settings() {
  jq --null-input --arg mode "$1" --arg project "$project" --arg cluster "$cluster" '
    {apiKey: "{{ .apiKey }}", projectID: $project} + if $mode == "move-endpoint"
    then {eipTag: ("cluster-api-provider-packet:cluster-id:" + $cluster), eipHealthCheckUseHostIP: true}
    else {} end'
}

# Do nothing if it is installed, so that a host that joins later does not undo an upgrade or a key rotation.
for _ in {1..60}; do
  kubectl --namespace kube-system get secret metal-cloud-config >/dev/null 2>&1 && exit 0
  kubectl apply --filename "$releases/$version/deployment.yaml" &&
    settings "$*" | kubectl --namespace kube-system create secret generic metal-cloud-config \
      --from-file=cloud-sa.json=/dev/stdin &&
    exit 0
  sleep 5
done
exit 1
