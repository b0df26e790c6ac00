apiVersion: apps/v1
kind: Deployment
metadata:
  name: cabpc-controller-manager
  labels:
    cluster.x-k8s.io/provider: bootstrap-crit
    control-plane: controller-manager
spec:
  replicas: 1
  # The Go provider's Deployment selects on the provider label, and a selector is immutable.
  selector:
    matchLabels:
      cluster.x-k8s.io/provider: bootstrap-crit
      control-plane: controller-manager
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: keelson
        cluster.x-k8s.io/provider: bootstrap-crit
        control-plane: controller-manager
    spec:
      serviceAccountName: cabpc-controller-manager
      # Longer than --shutdown-timeout, so that running reconciles can finish and the lease is released.
      terminationGracePeriodSeconds: 30
      # runAsUser is not set. OpenShift assigns a user from the namespace's range, and refuses any other.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: node-role.kubernetes.io/control-plane
          effect: NoSchedule
        - key: node-role.kubernetes.io/master
          effect: NoSchedule
      containers:
        - name: manager
          image: registry.example/keelson/crit-controlplane:v0.6.0
          args:
            - --leader-elect
          env:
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
