apiVersion: v1
kind: ServiceAccount
metadata:
  name: cluster-api-provider-packet-controller-manager
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cluster-api-provider-packet-manager-role
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [packetclusters, packetmachines]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [packetclusters/status, packetmachines/status]
    verbs: [patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines]
    verbs: [get, list, watch]
  # Bootstrap data, read by name when a device is created.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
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
  # For `plan` and `doctor`, which only read.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [packetmachinetemplates]
    verbs: [get, list]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments]
    verbs: [get, list]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [kubeadmcontrolplanes]
    verbs: [get, list]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [packetclustertemplates]
    verbs: [list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - packetclusters.infrastructure.cluster.x-k8s.io
      - packetclustertemplates.infrastructure.cluster.x-k8s.io
      - packetmachines.infrastructure.cluster.x-k8s.io
      - packetmachinetemplates.infrastructure.cluster.x-k8s.io
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [controller-leader-election-capp]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, rolebindings]
    resourceNames:
      - cluster-api-provider-packet-leader-election-rolebinding
      - cluster-api-provider-packet-manager-rolebinding
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cluster-api-provider-packet-manager-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cluster-api-provider-packet-manager-role
subjects:
  - kind: ServiceAccount
    name: cluster-api-provider-packet-controller-manager
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cluster-api-provider-packet-leader-election-role
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cluster-api-provider-packet-leader-election-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cluster-api-provider-packet-leader-election-role
subjects:
  - kind: ServiceAccount
    name: cluster-api-provider-packet-controller-manager
