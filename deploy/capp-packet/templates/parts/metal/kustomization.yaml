# A cluster on Equinix Metal, whatever bootstraps it. clusterctl fills in the scripts' variables, and
# capp-packet their Go actions.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - cluster.yaml

configMapGenerator:
  - name: metal
    files: [prepare-host=prepare-host.sh, hold-endpoint=hold-endpoint.sh, install-cpem=install-cpem.sh]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}
