apiVersion: v1
kind: ServiceAccount
metadata:
  name: metal-firewall
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: metal-firewall
rules:
  - apiGroups: [extensions.gardener.cloud]
    resources: [infrastructures]
    verbs: [get, list, watch, patch]
  - apiGroups: [extensions.gardener.cloud]
    resources: [infrastructures/status]
    verbs: [patch]
  - apiGroups: [extensions.gardener.cloud]
    resources: [clusters]
    verbs: [get, list, watch]
  # To read credentials and certificate authorities, and to remove a finalizer from machine-class Secrets in a migration.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, patch]
  # Managed mode only: the firewall controller's kubeconfig.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [firewall.metal-stack.io]
    resources: [firewalldeployments]
    verbs: [list]
  # External mode only: the maintenance annotation.
  - apiGroups: [firewall.metal-stack.io]
    resources: [firewalldeployments]
    resourceNames: [shoot-firewall]
    verbs: [patch]
  # To delete the webhook configurations that firewall-controller-manager leaves behind when a shoot is deleted.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, delete]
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
  # To see whether provider-metal's own infrastructure controller runs, and for `doctor`.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: metal-firewall
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: metal-firewall
subjects:
  - kind: ServiceAccount
    name: metal-firewall
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: metal-firewall-leases
rules:
  # Leader election and the heartbeat.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: metal-firewall-leases
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: metal-firewall-leases
subjects:
  - kind: ServiceAccount
    name: metal-firewall
