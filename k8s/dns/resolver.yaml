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
          # NAME.service.zk.internal has three dots, so it is answered without a detour through the search list.
          - name: ndots
            value: "3"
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
