apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: ${CLUSTER_CLASS_NAME:=vsphere}
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: VSphereClusterTemplate
      name: ${CLUSTER_CLASS_NAME:=vsphere}-cluster
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlaneTemplate
      name: ${CLUSTER_CLASS_NAME:=vsphere}-control-plane
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: VSphereMachineTemplate
        name: ${CLUSTER_CLASS_NAME:=vsphere}-control-plane
  workers:
    machineDeployments:
      - class: ${CLUSTER_CLASS_NAME:=vsphere}-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            name: ${CLUSTER_CLASS_NAME:=vsphere}-worker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: VSphereMachineTemplate
            name: ${CLUSTER_CLASS_NAME:=vsphere}-worker
  variables:
    - name: infraServer
      required: true
      schema:
        openAPIV3Schema:
          description: The vCenter's address, and the thumbprint of its certificate. The thumbprint may be empty.
          type: object
          required: [url, thumbprint]
          properties:
            url: {type: string}
            thumbprint: {type: string}
    - name: credsSecretName
      required: true
      schema:
        openAPIV3Schema:
          description: The name of the Secret that has the vCenter username and password.
          type: string
    - name: controlPlaneIpAddr
      required: true
      schema:
        openAPIV3Schema:
          description: The IP address of the control plane endpoint.
          type: string
    - name: controlPlanePort
      required: true
      schema:
        openAPIV3Schema:
          description: The port of the control plane endpoint.
          type: integer
    - name: kubeVipPodManifest
      required: true
      schema:
        openAPIV3Schema:
          description: The manifest of the kube-vip static Pod, which serves the endpoint.
          type: string
    - name: sshKey
      required: false
      schema:
        openAPIV3Schema:
          description: An SSH public key for the user capv.
          type: string
  patches:
    - name: vcenter
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: VSphereClusterTemplate
            matchResources:
              infrastructureCluster: true
          jsonPatches:
            - op: add
              path: /spec/template/spec
              valueFrom:
                template: |
                  server: {{ quote .infraServer.url }}
                  {{ with .infraServer.thumbprint }}thumbprint: {{ quote . }}{{ end }}
                  identityRef: {kind: Secret, name: {{ quote .credsSecretName }}}
                  controlPlaneEndpoint: {host: {{ quote .controlPlaneIpAddr }}, port: {{ .controlPlanePort }}}
    - name: kube-vip
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources:
              controlPlane: true
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/files/-
              valueFrom:
                template: |
                  path: /etc/kubernetes/manifests/kube-vip.yaml
                  permissions: "0644"
                  content: {{ .kubeVipPodManifest | replace "/etc/hosts.unused" "/etc/hosts" | quote }}
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/files/-
              value: {path: /etc/kube-vip.hosts, permissions: "0644", content: "127.0.0.1 localhost kubernetes\n"}
    # kubeadm's bootstrap provider writes the key into YAML without quotes, so ": " in its comment must go.
    - name: ssh
      enabledIf: "{{ if .sshKey }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources:
              controlPlane: true
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/users
              valueFrom:
                template: |
                  - name: capv
                    sudo: ALL=(ALL) NOPASSWD:ALL
                    sshAuthorizedKeys: [{{ .sshKey | replace ": " ":" | quote }}]
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources:
              machineDeploymentClass:
                names: ["${CLUSTER_CLASS_NAME:=vsphere}-worker"]
          jsonPatches:
            - op: add
              path: /spec/template/spec/users
              valueFrom:
                template: |
                  - name: capv
                    sudo: ALL=(ALL) NOPASSWD:ALL
                    sshAuthorizedKeys: [{{ .sshKey | replace ": " ":" | quote }}]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereClusterTemplate
metadata:
  name: ${CLUSTER_CLASS_NAME:=vsphere}-cluster
spec:
  template:
    spec:
      server: ${VSPHERE_SERVER}
