# zoocar's settings. Only `zookeeper.servers` is required; a commented-out value is an example or the default.
# Check this file with `zoocar validate`. The agent applies it whenever it is saved.
# ${VAR} and ${VAR:-default} take values from the environment.

zookeeper:
  servers: ["127.0.0.1:2181"]    # or one connect string, chroot included: "zk1:2181,zk2:2181/prod"
  session_timeout: 20s           # how long a dead host stays listed; checks catch a dead service much sooner
  # auth: { scheme: digest, username: zoocar, password_file: /etc/zoocar/password }
  # tls: { ca_file: ca.pem, cert_file: client.pem, key_file: client.key }

# Where instances live in ZooKeeper. Every registry is read, and services are written to all of them.
registries:
  - layout: curator
    root: /services
    # extras: true               # while agents of version 0.1 must see tags, metadata, weight and zone

# advertise: eth0                # an address, an interface or a CIDR; default: the default route's address
# zone: eu-1a
# state_dir: /var/lib/zoocar     # cache, drains, control socket; default: systemd's or the user's state directory

http:
  listen: 127.0.0.1:8761
  writable: []                   # names that may be registered or drained over TCP, such as [cart, "batch-*"]

dns:
  listen: 127.0.0.1:8753
  domain: zk.internal
  ttl: 0s

# metrics:
#   listen: 0.0.0.0:9761         # a second listener with only /metrics, /healthz and /readyz

log:
  format: text                   # or json
  level: info

watch: [payments]                # loaded at start; any other service is loaded at its first lookup

# containers:
#   socket: /var/run/docker.sock # registers labelled containers of Docker or Podman; the socket is as good as root

# Each file in services.d, beside this one, can hold further services.
services:
  - name: orders                 # a name and a port are enough; with no checks, the port gets a TCP check
    port: 8080
    tags: [v2]
    metadata:
      version: "2.10"
    weight: 100
    checks:
      - http: /health            # a path on the advertised address and port, or a whole URL
        interval: 2s
        timeout: 2s
        rise: 2                  # passes in a row to come back; the very first pass registers at once
        fall: 3                  # failures in a row to leave
