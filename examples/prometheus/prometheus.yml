global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The agents. List each host's `metrics.listen` here.
  - job_name: zoocar
    static_configs:
      - targets: ["127.0.0.1:8761"]

  # The instances in ZooKeeper that have the tag `metrics`.
  - job_name: services
    http_sd_configs:
      - url: http://127.0.0.1:8761/v1/prometheus/targets?tag=metrics
        refresh_interval: 15s
    relabel_configs:
      - source_labels: [__meta_zoocar_service]
        target_label: job
      - source_labels: [__meta_zoocar_zone]
        target_label: zone
      # An instance may give `metrics_path` in its metadata.
      - source_labels: [__meta_zoocar_metadata_metrics_path]
        regex: (/.*)
        target_label: __metrics_path__
