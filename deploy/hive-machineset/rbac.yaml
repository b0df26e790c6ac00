apiVersion: v1
kind: ServiceAccount
metadata:
  name: hive-machineset
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hive-machineset
rules:
  - apiGroups: [hive.openshift.io]
    resources: [machinepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [hive.openshift.io]
    resources: [machinepools/status]
    verbs: [patch]
  - apiGroups: [hive.openshift.io]
    resources: [clusterdeployments]
    verbs: [get, list, watch]
  # Pools in old GCP clusters reserve a one-character name. A restored lease has no owner, so its pool deletes it.
  - apiGroups: [hive.openshift.io]
    resources: [machinepoolnameleases]
    verbs: [list, create, delete]
  # Kubeconfigs and cloud credentials are read by name. A metadata-only watch notices when they are rotated.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  # To see whether Hive is in maintenance, and whether its own controller is switched off and has stopped.
  - apiGroups: [hive.openshift.io]
    resources: [hiveconfigs]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [hive-controllers]
    verbs: [get]
  - apiGroups: [apps]
    resources: [statefulsets]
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
  # For `doctor`, which only reads.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hive-machineset
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hive-machineset
subjects:
  - kind: ServiceAccount
    name: hive-machineset
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hive-machineset-leader-election
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hive-machineset-leader-election
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hive-machineset-leader-election
subjects:
  - kind: ServiceAccount
    name: hive-machineset
