# promtool test rules alerts.yml. Each alert must fire for the sick agent, and not for the well one.
rule_files:
  - ../../examples/prometheus/alerts.yml

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="zoocar", instance="well"}', values: 1x30 }
      - { series: 'up{job="zoocar", instance="sick"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarAgentDown", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_zookeeper_connected{job="zoocar", instance="well"}', values: 1x30 }
      - { series: 'zoocar_zookeeper_connected{job="zoocar", instance="sick"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarDisconnected", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_zookeeper_sessions_total{job="zoocar", instance="well"}', values: 1x30 }
      - { series: 'zoocar_zookeeper_sessions_total{job="zoocar", instance="sick"}', values: 1+1x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarSessionsFlapping", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_cache_stale_seconds{job="zoocar", instance="well"}', values: 0x30 }
      - { series: 'zoocar_cache_stale_seconds{job="zoocar", instance="sick"}', values: 0+60x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarCacheStale", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_registrations{job="zoocar", instance="well", state="refused"}', values: 0x30 }
      - { series: 'zoocar_zookeeper_connected{job="zoocar", instance="well"}', values: 1x30 }
      - { series: 'zoocar_registrations{job="zoocar", instance="sick", state="refused"}', values: 1x30 }
      - { series: 'zoocar_zookeeper_connected{job="zoocar", instance="sick"}', values: 1x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarRegistrationStuck", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_local_instances_down{job="zoocar", instance="well", service="orders"}', values: 0x30 }
      - { series: 'zoocar_local_instances_down{job="zoocar", instance="sick", service="orders"}', values: 1x30 }
      - { series: 'zoocar_local_instances_down{job="zoocar", instance="sick", service="cart"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, instance, service) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarServiceDown", instance="sick", service="orders"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_config_valid{job="zoocar", instance="well"}', values: 1x30 }
      - { series: 'zoocar_config_valid{job="zoocar", instance="sick"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarConfigRefused", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_cache_refused_paths{job="zoocar", instance="well"}', values: 0x30 }
      - { series: 'zoocar_cache_refused_paths{job="zoocar", instance="sick"}', values: 2x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarReadsRefused", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_lookups_total{job="zoocar", instance="well", result="unavailable"}', values: 3x30 }
      - { series: 'zoocar_lookups_total{job="zoocar", instance="sick", result="unavailable"}', values: 0+5x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarLookupsFailing", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_rejected_total{job="zoocar", instance="well", reason="limit"}', values: 3x30 }
      - { series: 'zoocar_rejected_total{job="zoocar", instance="sick", reason="limit"}', values: 0+5x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarAtALimit", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_templates{job="zoocar", instance="well", state="failed"}', values: 0x30 }
      - { series: 'zoocar_templates{job="zoocar", instance="sick", state="failed"}', values: 1x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarTemplateBehind", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_faults{job="zoocar", instance="well", kind="state_directory"}', values: 0x30 }
      - { series: 'zoocar_faults{job="zoocar", instance="sick", kind="state_directory"}', values: 1x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarDegraded", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_faults{job="zoocar", instance="well", kind="template"}', values: 0x30 }
      - { series: 'zoocar_faults{job="zoocar", instance="sick", kind="template"}', values: 1x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarTemplateBehind", instance="sick"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'zoocar_faults{job="zoocar", instance="well", kind="read"}', values: 0x30 }
      - { series: 'zoocar_faults{job="zoocar", instance="sick", kind="read"}', values: 1x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ZoocarReadsRefused", instance="sick"}', value: 1 }]
