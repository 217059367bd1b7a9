# An app with zoocar as its native sidecar. It needs Kubernetes 1.30 or later.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: orders
  template:
    metadata:
      labels:
        app.kubernetes.io/name: orders
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9761"
    spec:
      automountServiceAccountToken: false
      # Their variables, such as ZOOKEEPER_PORT, could be mistaken for settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # `restartPolicy: Always` makes it a sidecar: it starts before the app, and stops after it.
        - name: zoocar
          image: zoocar:0.2.0
          restartPolicy: Always
          args: [run, --config, /etc/zoocar/agent.yaml]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: zoocar-metrics
              containerPort: 9761
          startupProbe:
            httpGet:
              path: /readyz
              port: 9761
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet:
              path: /healthz
              port: 9761
            timeoutSeconds: 5
          lifecycle:
            # Runs as soon as the pod starts to terminate, while the app's own hook keeps the app up.
            # It also runs when only this container is restarted, so the drain must end with the process.
            preStop:
              exec:
                command: [zoocar, drain, --all, --until-restart, --config, /etc/zoocar/agent.yaml]
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
            limits:
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # The whole directory: a subPath mount never sees updates.
            - name: zoocar-config
              mountPath: /etc/zoocar
              readOnly: true
            - name: zoocar-state
              mountPath: /var/lib/zoocar
      containers:
        - name: app
          image: orders:1.0.0
          ports:
            - name: http
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /health
              port: http
          lifecycle:
            # Keeps serving while callers learn that the instance has left.
            preStop:
              sleep:
                seconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
      volumes:
        - name: zoocar-config
          configMap:
            name: orders-zoocar
        - name: zoocar-state
          emptyDir: {}
