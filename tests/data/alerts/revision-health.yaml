# Flapping, panic, missing pods and stale data.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: a switch a minute is flapping, and two replicas give one alert
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 3x30}
      - {series: 'burstscale_mode_switches_total{namespace="shop",revision="app",instance="a"}', values: 0+1x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="b",pod="b"}', values: 3x30}
      - {series: 'burstscale_mode_switches_total{namespace="shop",revision="app",instance="b",pod="b"}', values: 0+1x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="b",pod="b"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 7m
        exp_samples: []
    alert_rule_test:
      - alertname: RevisionRequestPathFlapping
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: The activator keeps entering and leaving a revision's request path.
              description: >-
                shop/app switched between proxy and serve mode 10 times in 10 minutes.
              runbook_url: docs/guides/runbooks.md#revisionrequestpathflapping

  - name: two bursts and a restart of the daemon are not flapping
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 3x30}
      - {series: 'burstscale_mode_switches_total{namespace="shop",revision="app",instance="a"}', values: 40x5 42x3 0 2x20}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 12m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 20m
        exp_samples: []

  - name: going to zero and back is not flapping
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0}
      - {series: 'burstscale_mode_switches_total{namespace="shop",revision="app",instance="a"}', values: 0+1x15}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 15m
        exp_samples: []

  - name: flapping ends with its revision
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 3x15 stale}
      - {series: 'burstscale_mode_switches_total{namespace="shop",revision="app",instance="a"}', values: 0+2x15 stale}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x15 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="RevisionRequestPathFlapping"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 16m
        exp_samples: []

  - name: ten minutes of panic warn, once for two replicas
    interval: 1m
    input_series:
      - {series: 'burstscale_panic_mode{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 140x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_recommended_pods{namespace="shop",revision="app",instance="a"}', values: 40x30}
      - {series: 'burstscale_needed_pods{namespace="shop",revision="app",instance="a"}', values: 4x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_panic_mode{namespace="shop",revision="app",instance="b",pod="b"}', values: 1x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="b",pod="b"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 9m
        exp_samples: []
    alert_rule_test:
      - alertname: RevisionPanicNotEnding
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision stays in panic, and cannot scale down.
              description: >-
                shop/app is still in panic, with a load of 140 on 2 ready pods. It needs 4 pods.
              runbook_url: docs/guides/runbooks.md#revisionpanicnotending

  - name: a panic that ends raises nothing
    interval: 1m
    input_series:
      - {series: 'burstscale_panic_mode{namespace="shop",revision="app",instance="a"}', values: 1x2 0x27}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 12m
        exp_samples: []

  - name: the panic after a restart raises nothing, however long the window
    interval: 1m
    input_series:
      - {series: 'burstscale_panic_mode{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_panic_after_start{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 30m
        exp_samples: []

  - name: panic on stale data raises no alert about panic
    interval: 1m
    input_series:
      - {series: 'burstscale_panic_mode{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RevisionDataStale"}', value: 1}

  - name: pods that stay missing warn, once for two replicas
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 3x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="b",pod="b"}', values: 3x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="b",pod="b"}', values: 5x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="b",pod="b"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 9m
        exp_samples: []
    alert_rule_test:
      - alertname: RevisionPodsBelowDesired
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision does not get the pods that it wants.
              description: >-
                shop/app lacks 2 of the 5 pods that it wants.
              runbook_url: docs/guides/runbooks.md#revisionpodsbelowdesired

  - name: pods that arrive raise nothing
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 3x4 5x25}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 12m
        exp_samples: []

  - name: losing every pod warns although the revision is stale
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 1x30}
    alert_rule_test:
      - alertname: RevisionPodsBelowDesired
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision does not get the pods that it wants.
              description: >-
                shop/app lacks 5 of the 5 pods that it wants.
              runbook_url: docs/guides/runbooks.md#revisionpodsbelowdesired

  - name: a stale replica is not believed while another is fresh
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="b",pod="b"}', values: 0x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="b",pod="b"}', values: 5x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="b",pod="b"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 20m
        exp_samples: []

  - name: stale data warns when every replica has it
    interval: 1m
    input_series:
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="b",pod="b"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 1m
        exp_samples: []
    alert_rule_test:
      - alertname: RevisionDataStale
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision's load cannot be read.
              description: >-
                No replica of burstscale (of 2) can read the load of shop/app. Its desired pods do not fall, and
                no alert about its load can fire.
              runbook_url: docs/guides/runbooks.md#revisiondatastale

  - name: a moment of stale data raises nothing
    interval: 1m
    input_series:
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0 1 0 1 0}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 4m
        exp_samples: []
