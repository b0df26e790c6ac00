apiVersion: v1
kind: ServiceAccount
metadata:
  name: capv-manager
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capv-manager-role
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - vsphereclusteridentities
      - vsphereclusters
      - vspheredeploymentzones
      - vspheremachines
      - vspheremachinetemplates
      - vspherevms
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - vsphereclusteridentities/status
      - vsphereclusters/status
      - vspheredeploymentzones/status
      - vspheremachines/status
      - vspheremachinetemplates/status
      - vspherevms/status
    verbs: [patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [vspherevms]
    verbs: [create, delete]
  # To set blockOwnerDeletion on a VM's address claims.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [vspherevms/finalizers]
    verbs: [update]
  # Some API servers let only those who may delete an object change its owners. Besides that, a deleted
  # VSphereCluster deletes the VSphereMachines that have no other owner.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [vspheremachines]
    verbs: [delete]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddressclaims]
    verbs: [delete]
  # The controller never deletes these. It needs `delete` to remove the owner references that the Go controller set.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [vspherefailuredomains]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedeployments, machines]
    verbs: [get, list, watch]
  # To label a Machine with its ESXi host.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [patch]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [kubeadmcontrolplanes]
    verbs: [get, list, watch]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddressclaims]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddresses]
    verbs: [get, list, watch]
  # A VSphereClusterIdentity selects its allowed namespaces by label.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # To read bootstrap data and kubeconfigs, to adopt credentials Secrets, and to delete a cluster's Secret with it.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [capv-trusted-vcenters]
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # To authenticate and authorise requests for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To migrate objects that are stored as v1beta1, and to record that none is left.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [vsphereclustertemplates]
    verbs: [get, list, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: &kinds
      - vsphereclusteridentities.infrastructure.cluster.x-k8s.io
      - vsphereclusters.infrastructure.cluster.x-k8s.io
      - vsphereclustertemplates.infrastructure.cluster.x-k8s.io
      - vspheredeploymentzones.infrastructure.cluster.x-k8s.io
      - vspherefailuredomains.infrastructure.cluster.x-k8s.io
      - vspheremachines.infrastructure.cluster.x-k8s.io
      - vspheremachinetemplates.infrastructure.cluster.x-k8s.io
      - vspherevms.infrastructure.cluster.x-k8s.io
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions/status]
    resourceNames: *kinds
    verbs: [patch]
  # For `doctor`, which only reads.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [capv-controller-manager-runtime]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, rolebindings]
    resourceNames:
      - capv-leader-election-rolebinding
      - capv-manager
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  # The Go provider's capv-manager-rolebinding has another roleRef, which is immutable. So this name differs.
  name: capv-manager
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: capv-manager-role
subjects:
  - kind: ServiceAccount
    name: capv-manager
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: capv-leader-election-role
rules:
  # To elect a leader, and to remember refused logins across a restart.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  # To create the ConfigMap of trusted vCenters from --initial-vcenter.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: capv-leader-election-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: capv-leader-election-role
subjects:
  - kind: ServiceAccount
    name: capv-manager
