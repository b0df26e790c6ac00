apiVersion: v1
kind: ServiceAccount
metadata:
  name: cabpc-controller-manager
---
# For --controllers=controlplane.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cabpc-controlplane-role
rules:
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [critcontrolplanes]
    verbs: [get, list, watch, patch]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [critcontrolplanes/status]
    verbs: [patch]
  # To set blockOwnerDeletion on the objects that a CritControlPlane owns.
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [critcontrolplanes/finalizers]
    verbs: [update]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, watch, create, patch, delete]
  # To set the Machines' UpToDate condition.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinepools]
    verbs: [get, list, watch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [critconfigs]
    verbs: [get, list, watch, create, patch, delete]
  # Machine templates and their clones, of any infrastructure provider.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get, list, create, patch, delete]
  # A CRD's labels say which version of a template to use.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  # Certificates and the kubeconfig. The controller never deletes a Secret. Some API servers require
  # `delete` to change an object's owner references.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cabpc-controlplane-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cabpc-controlplane-role
subjects:
  - kind: ServiceAccount
    name: cabpc-controller-manager
---
# For --controllers=bootstrap.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cabpc-bootstrap-role
rules:
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [critconfigs]
    verbs: [get, list, watch, patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [critconfigs/status]
    verbs: [patch]
  # To set blockOwnerDeletion on the data Secret.
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [critconfigs/finalizers]
    verbs: [update]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines, machinepools]
    verbs: [get, list, watch]
  # Bootstrap data, and the certificates and kubeconfig that go into it. `delete` is needed only
  # to change a certificate's owner references.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cabpc-bootstrap-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cabpc-bootstrap-role
subjects:
  - kind: ServiceAccount
    name: cabpc-controller-manager
---
# For the process, whichever controllers it runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cabpc-process-role
rules:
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
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [critconfigtemplates]
    verbs: [get, list]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [critcontrolplanes]
    verbs: [list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - critconfigs.bootstrap.cluster.x-k8s.io
      - critconfigtemplates.bootstrap.cluster.x-k8s.io
      - critcontrolplanes.controlplane.cluster.x-k8s.io
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [controller-leader-election-cabpc]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, rolebindings]
    resourceNames:
      - cabpc-bootstrap-rolebinding
      - cabpc-controlplane-rolebinding
      - cabpc-leader-election-rolebinding
      - cabpc-process-rolebinding
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cabpc-process-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cabpc-process-role
subjects:
  - kind: ServiceAccount
    name: cabpc-controller-manager
---
# For --leader-elect.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cabpc-leader-election-role
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cabpc-leader-election-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cabpc-leader-election-role
subjects:
  - kind: ServiceAccount
    name: cabpc-controller-manager
