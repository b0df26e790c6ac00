# The fields of a PacketCluster's spec that manifests written for the Go controller rely on.
spec:
  names: {kind: PacketCluster, shortNames: [pcl]}
  versions:
    - schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [projectID, vipManager]
              properties:
                projectID: {type: string}
                metro: {type: string}
                facility: {type: string}
                vipManager: {type: string, enum: [CPEM, KUBE_VIP, EMLB], default: CPEM}
                controlPlaneEndpoint:
                  type: object
                  required: [host, port]
                  properties:
                    host: {type: string}
                    port: {type: integer, format: int32}
