# Nodes take their addresses from an IPAM pool instead of DHCP.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../default

patches:
  - target: {kind: VSphereMachineTemplate}
    patch: |-
      - op: replace
        path: /spec/template/spec/network/devices/0
        value:
          networkName: ${VSPHERE_NETWORK}
          nameservers: ["${NAMESERVER}"]
          addressesFromPools:
            - apiGroup: ${NODE_IPAM_POOL_API_GROUP}
              kind: ${NODE_IPAM_POOL_KIND}
              name: ${NODE_IPAM_POOL_NAME}
