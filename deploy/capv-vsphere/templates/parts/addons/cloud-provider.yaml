apiVersion: v1
kind: ServiceAccount
metadata: {name: cloud-controller-manager, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cloud-controller-manager}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, update, patch, delete]}
  - {apiGroups: [""], resources: [nodes/status, services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [services, persistentvolumes], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [""], resources: [serviceaccounts, endpoints], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, update, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cloud-controller-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cloud-controller-manager}
subjects:
  - {kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: cloud-controller-manager, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: cloud-config, namespace: kube-system}
data:
  vsphere.conf: |
    global:
      secretName: cloud-provider-vsphere-credentials
      secretNamespace: kube-system
      thumbprint: ${VSPHERE_TLS_THUMBPRINT}
    vcenter:
      "${VSPHERE_SERVER}":
        server: ${VSPHERE_SERVER}
        port: 443
        datacenters:
          - ${VSPHERE_DATACENTER}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: vsphere-cpi, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: vsphere-cpi}
  template:
    metadata:
      labels: {app: vsphere-cpi}
    spec:
      serviceAccountName: cloud-controller-manager
      priorityClassName: system-node-critical
      # The pod network cannot start until the cloud provider has initialised the nodes.
      hostNetwork: true
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      securityContext: {runAsUser: 1001}
      containers:
        - name: vsphere-cpi
          image: ${CPI_IMAGE:=registry.k8s.io/cloud-pv-vsphere/cloud-provider-vsphere}:${CPI_IMAGE_K8S_VERSION}
          args: [--cloud-provider=vsphere, --cloud-config=/etc/cloud/vsphere.conf]
          volumeMounts:
            - {name: config, mountPath: /etc/cloud, readOnly: true}
      volumes:
        - name: config
          configMap: {name: cloud-config}
