apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  template:
    spec:
      dnsPolicy: None
      dnsConfig:
        nameservers: [127.0.0.1]
        # Replace `default` with the pod's namespace.
        searches: [default.svc.cluster.local, svc.cluster.local, cluster.local]
        options:
          # Kubernetes' usual value. With less, musl would not search for a name such as kafka-0.brokers.kafka.svc.
          - name: ndots
            value: "5"
      securityContext:
        # Port 53 with no capability. It holds for this pod's network only.
        sysctls:
          - name: net.ipv4.ip_unprivileged_port_start
            value: "53"
      initContainers:
        - name: zoocar
          env:
            # kubectl -n kube-system get service kube-dns -o jsonpath='{.spec.clusterIP}'
            - name: CLUSTER_DNS
              value: 10.96.0.10
