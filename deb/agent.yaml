# zoocar's settings; /usr/share/doc/zoocar/examples/agent.yaml shows more.
# Check this file with `zoocar validate`. A running agent applies it whenever it is saved.

zookeeper:
  servers: ["127.0.0.1:2181"]

registries:
  - layout: curator
    root: /services
    # extras: true               # while agents of version 0.1 must see tags, metadata, weight and zone

# Each file in services.d, beside this one, can hold further services.
services: []
# services:
#   - name: orders
#     port: 8080
#     checks:
#       - http: /health
