# Workers, and signals that ask for more pods than are allowed.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: a worker that stays at max-scale is told what it needs, until the backlog has gone
    interval: 1m
    input_series:
      - {series: 'burstscale_unmet_pods{namespace="shop",revision="orders",instance="a"}', values: 7x20 0x10}
      - {series: 'burstscale_signal_pods{namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 9x30}
      - {series: 'burstscale_signal_pods{namespace="shop",revision="orders",instance="a",signal="cpu"}', values: 1x30}
      - {series: 'burstscale_signal_leading{namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 1x30}
      - {series: 'burstscale_shortage_cause{namespace="shop",revision="orders",instance="a",cause="at_max_scale"}', values: 1x30}
      - {series: 'burstscale_max_scale{namespace="shop",revision="orders",instance="a"}', values: 2x30}
    alert_rule_test:
      - {alertname: RevisionPodsUnmet, eval_time: 14m, exp_alerts: []}
      - alertname: RevisionPodsUnmet
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: orders}
            exp_annotations:
              summary: A signal keeps asking for more pods than its revision may have.
              description: shop/orders is short of 7 pods. The signal backlog asks for 9. Raise max-scale from 2 to 9.
              runbook_url: docs/guides/runbooks.md#revisionpodsunmet
      - {alertname: RevisionPodsUnmet, eval_time: 22m, exp_alerts: []}

  - name: a pause and a schedule are named, and a max-scale that suffices is not
    interval: 1m
    input_series:
      - {series: 'burstscale_unmet_pods{namespace="shop",revision="orders",instance="a"}', values: 1x30}
      - {series: 'burstscale_signal_pods{namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 3x30}
      - {series: 'burstscale_signal_pods{namespace="shop",revision="orders",instance="a",signal="cpu"}', values: 1x30}
      - {series: 'burstscale_signal_leading{namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 1x30}
      - {series: 'burstscale_shortage_cause{namespace="shop",revision="orders",instance="a",cause="paused"}', values: 1x30}
      - {series: 'burstscale_max_scale{namespace="shop",revision="orders",instance="a"}', values: 3x30}
      - {series: 'burstscale_schedule_max_scale{namespace="shop",revision="orders",instance="a"}', values: 2x30}
      - {series: 'burstscale_paused{namespace="shop",revision="orders",instance="a"}', values: 1x30}
    alert_rule_test:
      - alertname: RevisionPodsUnmet
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: orders}
            exp_annotations:
              summary: A signal keeps asking for more pods than its revision may have.
              description: shop/orders is short of 1 pod. The signal backlog asks for 3. End its pause. Raise the schedule's max-scale from 2 to 3.
              runbook_url: docs/guides/runbooks.md#revisionpodsunmet

  - name: another cluster neither silences it nor lends its numbers
    interval: 1m
    input_series:
      - {series: 'burstscale_unmet_pods{cluster="east",namespace="shop",revision="orders",instance="a"}', values: 7x30}
      - {series: 'burstscale_signal_pods{cluster="east",namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 9x30}
      - {series: 'burstscale_signal_pods{cluster="east",namespace="shop",revision="orders",instance="a",signal="cpu"}', values: 1x30}
      - {series: 'burstscale_signal_leading{cluster="east",namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 1x30}
      - {series: 'burstscale_shortage_cause{cluster="east",namespace="shop",revision="orders",instance="a",cause="at_max_scale"}', values: 1x30}
      - {series: 'burstscale_max_scale{cluster="east",namespace="shop",revision="orders",instance="a"}', values: 2x30}
      - {series: 'burstscale_unmet_pods{cluster="west",namespace="shop",revision="orders",instance="a"}', values: 1x30}
      - {series: 'burstscale_signal_pods{cluster="west",namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 2x30}
      - {series: 'burstscale_signal_pods{cluster="west",namespace="shop",revision="orders",instance="a",signal="cpu"}', values: 1x30}
      - {series: 'burstscale_signal_leading{cluster="west",namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 1x30}
      - {series: 'burstscale_shortage_cause{cluster="west",namespace="shop",revision="orders",instance="a",cause="over_budget"}', values: 1x30}
      - {series: 'burstscale_max_scale{cluster="west",namespace="shop",revision="orders",instance="a"}', values: 1x30}
      - {series: 'burstscale_budget_denied_pods{cluster="west",namespace="shop",revision="orders",instance="a",budget="gpus"}', values: 1x30}
    alert_rule_test:
      - alertname: RevisionPodsUnmet
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: east, namespace: shop, revision: orders}
            exp_annotations:
              summary: A signal keeps asking for more pods than its revision may have.
              description: shop/orders in east is short of 7 pods. The signal backlog asks for 9. Raise max-scale from 2 to 9.
              runbook_url: docs/guides/runbooks.md#revisionpodsunmet

  - name: a signal of a revision with room for its requests warns too
    interval: 1m
    input_series:
      - {series: 'burstscale_unmet_pods{namespace="shop",revision="orders",instance="a"}', values: 7x30}
      - {series: 'burstscale_signal_pods{namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 9x30}
      - {series: 'burstscale_signal_pods{namespace="shop",revision="orders",instance="a",signal="cpu"}', values: 1x30}
      - {series: 'burstscale_signal_leading{namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 1x30}
      - {series: 'burstscale_max_scale{namespace="shop",revision="orders",instance="a"}', values: 2x30}
    alert_rule_test:
      - alertname: RevisionPodsUnmet
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: orders}
            exp_annotations:
              summary: A signal keeps asking for more pods than its revision may have.
              description: shop/orders is short of 7 pods. The signal backlog asks for 9. Raise max-scale from 2 to 9.
              runbook_url: docs/guides/runbooks.md#revisionpodsunmet

  - name: a shortage that negative EBC tells of is silent
    interval: 1m
    input_series:
      - {series: 'burstscale_unmet_pods{namespace="shop",revision="orders",instance="a"}', values: 7x30}
      - {series: 'burstscale_signal_pods{namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 9x30}
      - {series: 'burstscale_signal_pods{namespace="shop",revision="orders",instance="a",signal="cpu"}', values: 1x30}
      - {series: 'burstscale_signal_leading{namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 1x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="orders",instance="a",cause="at_max_scale"}', values: 1x30}
    alert_rule_test:
      - {alertname: RevisionPodsUnmet, eval_time: 20m, exp_alerts: []}

  - name: a shortage that no signal leads is silent
    interval: 1m
    input_series:
      - {series: 'burstscale_unmet_pods{namespace="shop",revision="orders",instance="a"}', values: 7x30}
      - {series: 'burstscale_signal_leading{namespace="shop",revision="orders",instance="a",signal="backlog"}', values: 0x30}
    alert_rule_test:
      - {alertname: RevisionPodsUnmet, eval_time: 20m, exp_alerts: []}

  - name: a worker's panic is silent
    interval: 1m
    input_series:
      - {series: 'burstscale_panic_mode{namespace="shop",revision="orders",instance="a"}', values: 1x30}
      - {series: 'burstscale_revision_info{namespace="shop",revision="orders",instance="a",metric="signals"}', values: 1x30}
    alert_rule_test:
      - {alertname: RevisionPanicNotEnding, eval_time: 20m, exp_alerts: []}
