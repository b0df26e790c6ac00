apiVersion: apps/v1
kind: Deployment
metadata:
  name: cluster-api-provider-packet-controller-manager
  labels:
    control-plane: controller-manager
spec:
  replicas: 1
  selector:
    matchLabels:
      control-plane: controller-manager
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: keelson
        control-plane: controller-manager
    spec:
      serviceAccountName: cluster-api-provider-packet-controller-manager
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
          image: registry.example/keelson/capp-packet:v0.11.0
          args:
            - --leader-elect
            - --api-key-file=/etc/capp/PACKET_API_KEY
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          envFrom:
            - secretRef:
                name: cluster-api-provider-packet-manager-api-credentials
          volumeMounts:
            # A mounted Secret is updated when the key is rotated. An environment variable is not.
            - name: credentials
              mountPath: /etc/capp
              readOnly: true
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
      volumes:
        - name: credentials
          secret:
            secretName: cluster-api-provider-packet-manager-api-credentials
