groups:
  - name: zoocar
    rules:
      - alert: ZoocarAgentDown
        expr: up{job="zoocar"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The agent does not answer
          description: Its services leave ZooKeeper when its session expires, and lookups on its host fail.

      - alert: ZoocarDisconnected
        expr: zoocar_zookeeper_connected == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The agent has no ZooKeeper session
          description: It serves its last lists, and its own services are not registered. `zoocar status` gives the error.

      - alert: ZoocarEnsembleDisconnected
        expr: zoocar_ensemble_connected{ensemble!="zookeeper"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The agent has no session with one of its further ensembles
          description: Its lists from there are stale, and drains that need it fail. `zoocar status` gives the error.

      - alert: ZoocarSessionsFlapping
        expr: increase(zoocar_zookeeper_sessions_total[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: The agent keeps losing its session
          description: Its services drop out each time. Look at the network, at ZooKeeper, and at `session_timeout`.

      - alert: ZoocarCacheStale
        expr: zoocar_cache_stale_seconds > 600
        labels:
          severity: warning
        annotations:
          summary: Lookups are answered from old lists
          description: ZooKeeper has not confirmed some cached service for ten minutes.

      - alert: ZoocarRegistrationStuck
        expr: zoocar_registrations{state=~"pending|conflict|refused"} > 0 and on (job, instance) zoocar_zookeeper_connected == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A service cannot be registered
          description: ZooKeeper refuses its node, or another agent holds its id. `zoocar status` says which.

      - alert: ZoocarServiceDown
        expr: zoocar_local_instances_down > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} fails its checks"
          description: "`zoocar status {{ $labels.service }}` shows the last output of each check, and `zoocar events` what led to it."

      - alert: ZoocarConfigRefused
        expr: zoocar_config_valid == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: agent.yaml is refused
          description: Older settings are in force, and the agent would not start again. `zoocar validate` gives the line.

      - alert: ZoocarReadsRefused
        expr: zoocar_cache_refused_paths > 0 or sum without (kind) (zoocar_faults{kind="read"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ZooKeeper refuses to let the agent read
          description: Lookups of those services fail. Compare the ACLs with `zookeeper.auth`.

      - alert: ZoocarLookupsFailing
        expr: rate(zoocar_lookups_total{result="unavailable"}[5m]) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Lookups fail
          description: Apps ask for services that are neither cached nor readable. Add them to `watch`.

      - alert: ZoocarAtALimit
        expr: rate(zoocar_rejected_total{reason="limit"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The agent turns requests away
          description: A limit on connections, waiting requests or sizes is being reached.

      - alert: ZoocarTemplateBehind
        expr: sum without (state) (zoocar_templates{state!="current"}) > 0 or sum without (kind) (zoocar_faults{kind="template"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A rendered file is out of date
          description: A load balancer may be using old instances. `templates` in /v1/status gives the error.

      # Templates and refused reads have alerts of their own.
      - alert: ZoocarDegraded
        expr: zoocar_faults{kind!~"template|read"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A part of the agent does not work
          description: The label `kind` names the part. `zoocar status` gives the cause.
