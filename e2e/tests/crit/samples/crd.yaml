# The fields of a CritConfig that most manifests written for the Go controller rely on.
spec:
  scope: Namespaced
  group: bootstrap.cluster.x-k8s.io
  names:
    kind: CritConfig
    plural: critconfigs
    singular: critconfig
    categories: [cluster-api]
  versions:
    - name: v1alpha2
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [config]
              properties:
                config: {type: string}
                format: {type: string, enum: [cloud-config]}
                verbosity: {type: boolean}
                preCritCommands: {type: array, items: {type: string}}
            status:
              type: object
              properties:
                ready: {type: boolean}
                dataSecretName: {type: string}
