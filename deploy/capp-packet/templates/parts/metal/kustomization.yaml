# The parts of a cluster on Equinix Metal that do not depend on the bootstrap provider. In the scripts,
# clusterctl fills in the variables and capp-packet fills in the Go template actions.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - cluster.yaml

configMapGenerator:
  - name: metal
    files: [prepare-host=prepare-host.sh, hold-endpoint=hold-endpoint.sh, install-cpem=install-cpem.sh]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}
