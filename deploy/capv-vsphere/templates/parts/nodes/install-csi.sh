#!/bin/bash
# Installs the storage driver from its own release. A ClusterResourceSet brings its credentials.
set -euo pipefail
export KUBECONFIG=/etc/kubernetes/admin.conf
source="${VSPHERE_CSI_URL:=https://raw.githubusercontent.com/kubernetes-sigs/vsphere-csi-driver}"
manifests="$source/${VSPHERE_CSI_VERSION:=v3.5.0}/manifests/vanilla"

# A later host must not undo an upgrade.
kubectl --namespace vmware-system-csi get daemonset vsphere-csi-node >/dev/null 2>&1 && exit 0
for _ in {1..60}; do
  # The release asks for three replicas, each on a control-plane host of its own.
  kubectl apply --filename "$manifests/namespace.yaml" --filename "$manifests/vsphere-csi-driver.yaml" &&
    kubectl --namespace vmware-system-csi scale deployment vsphere-csi-controller --replicas=1 &&
    exit 0
  sleep 5
done
exit 1
