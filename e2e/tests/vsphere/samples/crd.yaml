# The fields of a VSphereDeploymentZone's spec that manifests written for the Go controller rely on.
spec:
  scope: Cluster
  names:
    kind: VSphereDeploymentZone
    plural: vspheredeploymentzones
    singular: vspheredeploymentzone
    categories: [cluster-api]
  versions:
    - name: v1beta2
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [failureDomain]
              properties:
                server: {type: string, minLength: 1, maxLength: 1024}
                failureDomain: {type: string, minLength: 1, maxLength: 253}
                controlPlane: {type: boolean}
                placementConstraint:
                  type: object
                  minProperties: 1
                  properties:
                    resourcePool: {type: string, minLength: 1, maxLength: 2048}
                    folder: {type: string, minLength: 1, maxLength: 2048}
    - name: v1beta1
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                server: {type: string}
                failureDomain: {type: string}
                controlPlane: {type: boolean}
                placementConstraint:
                  type: object
                  properties:
                    resourcePool: {type: string}
                    folder: {type: string}
