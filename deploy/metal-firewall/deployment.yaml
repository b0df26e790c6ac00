apiVersion: apps/v1
kind: Deployment
metadata:
  name: metal-firewall
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: metal-firewall
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: keelson
        # A seed's network policies block all traffic that these labels do not allow.
        networking.gardener.cloud/to-dns: allowed
        networking.gardener.cloud/to-private-networks: allowed
        networking.gardener.cloud/to-public-networks: allowed
        networking.gardener.cloud/to-runtime-apiserver: allowed
    spec:
      serviceAccountName: metal-firewall
      # Longer than --shutdown-timeout, so that running reconciles can finish and the lease is released.
      terminationGracePeriodSeconds: 30
      # runAsUser is not set. OpenShift assigns a user from the namespace's range, and refuses any other.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: manager
          image: registry.example/keelson/metal-firewall:v0.2.0
          args:
            - --firewall-mode=$(FIREWALL_MODE)
            - --heartbeat-namespace=$(POD_NAMESPACE)
            - --leader-elect
          env:
            - name: FIREWALL_MODE
              valueFrom:
                configMapKeyRef:
                  name: metal-firewall
                  key: mode
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: healthz
              containerPort: 9440
            - name: metrics
              containerPort: 8443
          livenessProbe:
            httpGet:
              path: /healthz
              port: healthz
          readinessProbe:
            httpGet:
              path: /readyz
              port: healthz
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
