# Negative excess burst capacity, by cause.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: a burst warns after two minutes, with the numbers
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -11x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 211x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 100x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 300x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="a"}', values: 6x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="burst"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 1m
        exp_samples: []
    alert_rule_test:
      - alertname: ExcessBurstCapacityNegative
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision's pods cannot absorb a burst.
              description: >-
                shop/app: Waits and failures are unknown, as no proxy of burstscale is scraped for it. The load is 300.0
                on 5 ready pods with room for 100 each. With a target burst capacity of 211, the excess burst capacity
                is -11. The cause is burst. For room for a burst, set min-scale to 6. To leave bursts to the activator
                instead, set target-burst-capacity to -1.
              runbook_url: docs/guides/runbooks.md#excessburstcapacitynegative

  - name: the cause pods_not_ready warns
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -11x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="pods_not_ready"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="ExcessBurstCapacityNegative"}', value: 1}

  - name: the cause at_max_scale warns
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -11x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="at_max_scale"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="ExcessBurstCapacityNegative"}', value: 1}

  - name: the cause overloaded warns
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -11x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="overloaded"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="ExcessBurstCapacityNegative"}', value: 1}

  - name: a burst with traffic is not blamed on the settings
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -11x30}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 250x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="a"}', values: 6x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="burst"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ExcessBurstCapacityNegative"}', value: 1}

  - name: a change of cause does not restart the wait
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -11x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="burst"}', values: 1 stale}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="pods_not_ready"}', values: _ 1 stale}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="at_max_scale"}', values: _ _ 1 stale}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="overloaded"}', values: _ _ _ 1}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="ExcessBurstCapacityNegative"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="ExcessBurstCapacityNegative"}', value: 1}

  - name: a recovery restarts the wait, and ends the alert
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -11 -11 5 -11 -11 -11 5}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="burst"}', values: 1 1 stale 1 1 1 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="ExcessBurstCapacityNegative"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 6m
        exp_samples: []

  - name: a small healthy revision is only told how many pods would clear it
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -116x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 211x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 100x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="a"}', values: 3x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="by_settings"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ExcessBurstCapacityNegativeBySettings"}', value: 1}
    alert_rule_test:
      - alertname: ExcessBurstCapacityNegativeBySettings
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: info, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision's settings keep the activator in its request path.
              description: >-
                shop/app has every pod that it wants, but they spare less than its target burst capacity. A lower one
                would clear it, and so would 3 pods.
              runbook_url: docs/guides/runbooks.md#excessburstcapacitynegativebysettings

  - name: an idle revision with a pod raises nothing
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -111x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 100x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="a"}', values: 3x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="by_settings"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 20m
        exp_samples: []

  - name: a revision at zero raises nothing
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -211x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 100x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_held_requests_unseen{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="a"}', values: 3x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="scaled_to_zero"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 20m
        exp_samples: []

  - name: a target burst capacity of -1 raises nothing
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -1x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -1x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 100x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 50x30}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 50x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="always_proxy"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 20m
        exp_samples: []

  - name: stale data raises neither alert
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -11x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="burst"}', values: 1x30}
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="b",pod="b"}', values: -116x30}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="b",pod="b"}', values: 5x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="b",pod="b"}', values: 3x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="b",pod="b"}', values: 1x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="b",pod="b",cause="by_settings"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RevisionDataStale"}', value: 1}

  - name: two replicas give one alert, with the numbers of the lower
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -11x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 211x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 100x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 300x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="a"}', values: 6x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="burst"}', values: 1x30}
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="b",pod="b"}', values: -1x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="b",pod="b"}', values: 211x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="b",pod="b"}', values: 6x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="b",pod="b"}', values: 100x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="b",pod="b"}', values: 390x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="b",pod="b"}', values: 7x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="b",pod="b"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="b",pod="b",cause="burst"}', values: 1x30}
    alert_rule_test:
      - alertname: ExcessBurstCapacityNegative
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision's pods cannot absorb a burst.
              description: >-
                shop/app: Waits and failures are unknown, as no proxy of burstscale is scraped for it. The load is 300.0
                on 5 ready pods with room for 100 each. With a target burst capacity of 211, the excess burst capacity
                is -11. The cause is burst. For room for a burst, set min-scale to 6. To leave bursts to the activator
                instead, set target-burst-capacity to -1.
              runbook_url: docs/guides/runbooks.md#excessburstcapacitynegative

  - name: a stale replica neither silences a fresh one nor lends its numbers
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -11x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 211x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 100x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 300x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="a"}', values: 6x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="burst"}', values: 1x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="b",pod="b"}', values: 1x30}
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="b",pod="b"}', values: -611x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="b",pod="b"}', values: 211x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="b",pod="b"}', values: 5x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="b",pod="b"}', values: 100x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="b",pod="b"}', values: 900x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="b",pod="b"}', values: 6x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="b",pod="b",cause="overloaded"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ExcessBurstCapacityNegative"}', value: 1}
    alert_rule_test:
      - alertname: ExcessBurstCapacityNegative
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision's pods cannot absorb a burst.
              description: >-
                shop/app: Waits and failures are unknown, as no proxy of burstscale is scraped for it. The load is 300.0
                on 5 ready pods with room for 100 each. With a target burst capacity of 211, the excess burst capacity
                is -11. The cause is burst. For room for a burst, set min-scale to 6. To leave bursts to the activator
                instead, set target-burst-capacity to -1.
              runbook_url: docs/guides/runbooks.md#excessburstcapacitynegative
