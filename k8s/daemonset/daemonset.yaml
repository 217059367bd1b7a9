apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: zoocar
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: zoocar
  template:
    metadata:
      labels:
        app.kubernetes.io/name: zoocar
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9761"
    spec:
      # This and the hostPath volume need a namespace at the privileged Pod Security level.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations:
        - operator: Exists
          effect: NoSchedule
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The kubelet creates a hostPath for root, and fsGroup does not apply to it.
        - name: own-state
          image: busybox:1.37
          command: [chown, "65532:65532", /var/lib/zoocar]
          resources:
            requests:
              cpu: 20m
              memory: 16Mi
            limits:
              memory: 64Mi
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          volumeMounts:
            - name: state
              mountPath: /var/lib/zoocar
      containers:
        - name: zoocar
          image: zoocar:0.2.0
          # An update stops this pod with SIGTERM, and the next one takes its registrations over.
          args: [run, --config, /etc/zoocar/agent.yaml, --keep-registrations]
          env:
            - name: HOST_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          ports:
            - name: http
              containerPort: 8761
            - name: dns
              containerPort: 8753
              protocol: UDP
            - name: zoocar-metrics
              containerPort: 9761
          readinessProbe:
            httpGet:
              path: /readyz
              port: 9761
            periodSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: 9761
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/zoocar
              readOnly: true
            - name: secret
              mountPath: /etc/zoocar-secret
              readOnly: true
            - name: state
              mountPath: /var/lib/zoocar
      volumes:
        - name: config
          configMap:
            name: zoocar
        - name: secret
          secret:
            secretName: zoocar
            defaultMode: 0440
        - name: state
          # It outlasts the pod. Each agent on a node needs a path of its own.
          hostPath:
            path: /var/lib/zoocar-daemonset
            type: DirectoryOrCreate
