zookeeper:
  servers: ["127.0.0.1:2181"]

templates:
  - source: /etc/zoocar/backends.cfg.j2
    destination: /var/lib/zoocar/haproxy/backends.cfg
    check: [haproxy, -c, -f, /etc/haproxy/haproxy.cfg, -f, "{file}"]
    reload: [systemctl, reload, haproxy]
