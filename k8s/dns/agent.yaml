zookeeper:
  servers: ["${ZOOKEEPER_SERVERS:-zookeeper:2181}"]

registries:
  - layout: curator
    root: /services
    extras: true

advertise: ${POD_IP}
state_dir: /var/lib/zoocar

# For the kubelet and Prometheus. The API and DNS stay on the pod's loopback.
metrics:
  listen: 0.0.0.0:9761

# The app connects to names such as payments.pick.zk.internal, which balance its connections.
dns:
  listen: 127.0.0.1:53
  # For every other name, those of the ZooKeeper servers included.
  forward: ["${CLUSTER_DNS}"]

log:
  format: json

services:
  - name: orders
    id: ${POD_NAMESPACE}.${POD_NAME}
    port: 8080
    checks:
      - http: /health
