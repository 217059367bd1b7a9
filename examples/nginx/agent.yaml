zookeeper:
  servers: ["127.0.0.1:2181"]

templates:
  - source: /etc/zoocar/upstreams.conf.j2
    destination: /var/lib/zoocar/nginx/upstreams.conf
    check: [nginx, -t, -q, -e, stderr, -c, /etc/zoocar/check.conf]
    reload: [systemctl, reload, nginx]
