zookeeper:
  servers: ["${ZOOKEEPER_SERVERS:-zookeeper:2181}"]
  # During an update, registrations wait this long for the next pod. It is the most that ZooKeeper grants by default.
  session_timeout: 40s

registries:
  - layout: curator
    root: /services
    extras: true

advertise: ${HOST_IP}
state_dir: /var/lib/zoocar

# Pods reach these at their own status.hostIP. So can anything else that reaches the node.
http:
  listen: ${HOST_IP}:8761
  token_file: /etc/zoocar-secret/token
dns:
  listen: ${HOST_IP}:8753
metrics:
  listen: ${HOST_IP}:9761

log:
  format: json

# What every node runs on its own address.
services: []
