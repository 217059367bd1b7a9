# Listeners and routes only. The clusters come from the agent, which `zoocar xds-bootstrap --envoy` connects to Envoy.
static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: 8000 }
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: services
                route_config:
                  # The clusters do not exist yet when Envoy reads this file.
                  validate_clusters: false
                  virtual_hosts:
                    - name: services
                      domains: ["*"]
                      routes:
                        - { match: { prefix: /orders/ }, route: { cluster: orders } }
                        - { match: { prefix: /payments/ }, route: { cluster: payments } }
                http_filters:
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
