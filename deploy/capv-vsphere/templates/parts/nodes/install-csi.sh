#!/bin/bash
# Installs the vSphere CSI driver from the driver's release. A ClusterResourceSet supplies its credentials.
set -euo pipefail
export KUBECONFIG=/etc/kubernetes/admin.conf
source="${VSPHERE_CSI_URL:=https://raw.githubusercontent.com/kubernetes-sigs/vsphere-csi-driver}"
version="${VSPHERE_CSI_VERSION:=v3.5.0}"
manifests="$source/$version/manifests/vanilla"

# Do nothing if the driver is installed, so that a host that joins later does not undo an upgrade.
kubectl --namespace vmware-system-csi get daemonset vsphere-csi-node >/dev/null 2>&1 && exit 0
for _ in {1..60}; do
  # The manifest asks for three replicas on separate control-plane hosts, which a small cluster lacks.
  kubectl apply --filename "$manifests/namespace.yaml" --filename "$manifests/vsphere-csi-driver.yaml" &&
    kubectl --namespace vmware-system-csi scale deployment vsphere-csi-controller --replicas=1 &&
    exit 0
  sleep 5
done
exit 1
