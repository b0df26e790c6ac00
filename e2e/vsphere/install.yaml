# What the tests in e2e/install need in order to start this provider from its manifests.
provider: capv-vsphere
flags:
  --credentials-file: /etc/capv/credentials.yaml
  --webhook-cert-dir: /tmp/k8s-webhook-server/serving-certs
  --webhook-host: 127.0.0.1
  --webhook-port: "0"
