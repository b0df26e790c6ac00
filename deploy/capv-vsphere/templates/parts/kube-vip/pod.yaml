apiVersion: v1
kind: Pod
metadata:
  name: kube-vip
  namespace: kube-system
spec:
  hostNetwork: true
  hostAliases:
    - {ip: 127.0.0.1, hostnames: [kubernetes]}
  containers:
    - name: kube-vip
      image: ${KUBE_VIP_IMAGE:=ghcr.io/kube-vip/kube-vip}:${KUBE_VIP_VERSION:=v0.8.1}
      args: [manager]
      env:
        - name: address
          value: ${CONTROL_PLANE_ENDPOINT_IP}
        - name: vip_interface
          value: ${VIP_NETWORK_INTERFACE:=""}
        - {name: vip_cidr, value: "32"}
        - {name: vip_arp, value: "true"}
        - {name: port, value: "6443"}
        - {name: cp_enable, value: "true"}
        - {name: cp_namespace, value: kube-system}
        - {name: svc_enable, value: "true"}
        - {name: svc_election, value: "true"}
        - {name: vip_leaderelection, value: "true"}
        - {name: vip_leaseduration, value: "15"}
        - {name: vip_renewdeadline, value: "10"}
        - {name: vip_retryperiod, value: "2"}
      securityContext:
        capabilities:
          add: [NET_ADMIN, NET_RAW]
      volumeMounts:
        - {name: kubeconfig, mountPath: /etc/kubernetes/admin.conf}
        - {name: hosts, mountPath: '/etc/hosts', readOnly: true}
  volumes:
    - name: kubeconfig
      # Keep this on one line: prepare-kube-vip edits it with sed.
      hostPath: {path: /etc/kubernetes/admin.conf}
    # Kubelets 1.29 to 1.31 ignore hostAliases until an external cloud provider has given the node an address.
    - name: hosts
      hostPath: {path: /etc/kube-vip.hosts, type: FileOrCreate}
