# The daemon's own health.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: the daemon is down when its last replica is
    interval: 1m
    input_series:
      - {series: 'up{job="burstscale",instance="a"}', values: 0x30}
      - {series: 'up{job="burstscale",instance="b"}', values: 1x9 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision=""})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision=""})
        eval_time: 11m
        exp_samples: []
    alert_rule_test:
      - alertname: BurstscaleDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus reaches no replica of burstscale.
              description: >-
                None of the 2 targets of the job burstscale answers, so no alert about a revision can fire.
              runbook_url: docs/guides/runbooks.md#burstscaledown

  - name: a job without targets is down
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x30}
    alert_rule_test:
      - alertname: BurstscaleDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus reaches no replica of burstscale.
              description: >-
                None of the 0 targets of the job burstscale answers, so no alert about a revision can fire.
              runbook_url: docs/guides/runbooks.md#burstscaledown

  - name: a failed reload warns once, until the file is mended
    interval: 1m
    input_series:
      - {series: 'up{job="burstscale"}', values: 1x30}
      - {series: 'burstscale_config_last_reload_successful{job="burstscale",instance="a"}', values: 1 0 0 0 1}
      - {series: 'burstscale_config_last_reload_successful{job="burstscale",instance="b"}', values: 1 0 0 0 1}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision=""})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision=""})
        eval_time: 4m
        exp_samples: []
    alert_rule_test:
      - alertname: BurstscaleConfigReloadFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: burstscale cannot load its changed config.
              description: >-
                The config file is not wholly in force on 2 of the daemon's replicas. It is invalid,
                or has a change that takes a restart. The log says which.
              runbook_url: docs/guides/runbooks.md#burstscaleconfigreloadfailed

  - name: skipping samples for long warns once
    interval: 1m
    input_series:
      - {series: 'up{job="burstscale"}', values: 1x30}
      - {series: 'burstscale_scrape_skipped_seconds_total{job="burstscale",instance="a"}', values: 0+60x30}
      - {series: 'burstscale_scrape_skipped_seconds_total{job="burstscale",instance="b"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision=""})
        eval_time: 10m
        exp_samples: []
    alert_rule_test:
      - alertname: BurstscaleFallingBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: burstscale cannot scrape every revision every second.
              description: >-
                A replica skipped 300 of its revisions' samples in 5 minutes.
              runbook_url: docs/guides/runbooks.md#burstscalefallingbehind

  - name: one hiccup is not falling behind
    interval: 1m
    input_series:
      - {series: 'up{job="burstscale"}', values: 1x30}
      - {series: 'burstscale_scrape_skipped_seconds_total{job="burstscale",instance="a"}', values: 0 0 500x28}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision=""})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision=""})
        eval_time: 12m
        exp_samples: []

  - name: a recording that keeps failing warns once, and one that recovers does not count
    interval: 1m
    input_series:
      - {series: 'up{job="burstscale"}', values: 1x30}
      - {series: 'burstscale_recording_failing{job="burstscale",instance="a"}', values: 1x15 0x14}
      - {series: 'burstscale_recording_failing{job="burstscale",instance="b"}', values: 1x15 0x14}
      - {series: 'burstscale_recording_failing{job="burstscale",instance="c"}', values: 1x3 0x26}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision=""})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision=""})
        eval_time: 18m
        exp_samples: []
    alert_rule_test:
      - alertname: BurstscaleRecordingFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: burstscale cannot write its recording.
              description: >-
                2 of the daemon's replicas cannot record. Decisions go on, but this time cannot be replayed.
              runbook_url: docs/guides/runbooks.md#burstscalerecordingfailing

  - name: a shard is missing once its last replica has gone, and not for a restart
    interval: 1m
    input_series:
      - {series: 'burstscale_shards{instance="a",index="0"}', values: 3x20}
      - {series: 'burstscale_shards{instance="b",index="0"}', values: 3x20}
      - {series: 'burstscale_shards{instance="c",index="1"}', values: 3x2 stale}
      - {series: 'burstscale_shards{instance="d",index="1"}', values: 3x9 stale _x4 3x5}
      - {series: 'burstscale_shards{instance="e",index="2"}', values: 3x6 stale 3x12}
    alert_rule_test:
      - {alertname: BurstscaleShardMissing, eval_time: 6m, exp_alerts: []}
      - {alertname: BurstscaleShardMissing, eval_time: 9m, exp_alerts: []}
      - {alertname: BurstscaleShardMissing, eval_time: 16m, exp_alerts: []}
      - alertname: BurstscaleShardMissing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus reaches no replica of a shard.
              description: >-
                1 of the 3 shards cannot be reached, so their revisions are neither watched nor scaled. Those
                that answer: 0 2.
              runbook_url: docs/guides/runbooks.md#burstscaleshardmissing

  - name: a resize that stalls is a warning, and no shard is missing
    interval: 1m
    input_series:
      - {series: 'burstscale_shards{instance="a",index="0"}', values: 3x40}
      - {series: 'burstscale_shards{instance="b",index="1"}', values: 2x40}
      - {series: 'burstscale_resizing{instance="a"}', values: 1x40}
      - {series: 'burstscale_resizing{instance="b"}', values: 1x40}
    alert_rule_test:
      - {alertname: BurstscaleShardMissing, eval_time: 35m, exp_alerts: []}
      - {alertname: BurstscaleResizeUnfinished, eval_time: 25m, exp_alerts: []}
      - alertname: BurstscaleResizeUnfinished
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The count of shards has been changing for half an hour.
              description: >-
                2 replicas see shards that differ on their count, or one that was shut down. Some may carry
                more than their share.
              runbook_url: docs/guides/runbooks.md#burstscaleresizeunfinished
