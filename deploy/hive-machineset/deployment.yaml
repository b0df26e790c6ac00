apiVersion: apps/v1
kind: Deployment
metadata:
  name: hive-machineset
spec:
  replicas: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: keelson
    spec:
      serviceAccountName: hive-machineset
      # Longer than --shutdown-timeout, so that running reconciles can finish and the lease is released.
      terminationGracePeriodSeconds: 30
      # runAsUser is not set. OpenShift assigns a user from the namespace's range, and refuses any other.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: manager
          image: registry.example/keelson/hive-machineset:v0.2.0
          args:
            - --leader-elect
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # Hive's namespace. Hive's own settings are not inherited, so repeat any of these that Hive has:
            # HIVE_AWS_SERVICE_PROVIDER_CREDENTIALS_SECRET, MACHINEPOOL_POLL_INTERVAL and the proxy variables.
            - name: HIVE_NS
              value: hive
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
