# Signals, pauses and budgets.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: a signal that no replica reads is named
    interval: 1m
    input_series:
      - {series: 'burstscale_signal_stale{namespace="shop",revision="app",instance="a",signal="backlog"}', values: 1x10}
      - {series: 'burstscale_signal_stale{namespace="shop",revision="app",instance="b",signal="backlog"}', values: 1x10}
      - {series: 'burstscale_signal_stale{namespace="shop",revision="app",instance="a",signal="cache"}', values: 0x10}
    alert_rule_test:
      - {alertname: RevisionSignalStale, eval_time: 4m, exp_alerts: []}
      - alertname: RevisionSignalStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app, signal: backlog}
            exp_annotations:
              summary: One of a revision's signals cannot be read.
              description: No replica of burstscale (of 2) can read the signal backlog of shop/app. It asks for no more pods, and desired pods do not fall.
              runbook_url: docs/guides/runbooks.md#revisionsignalstale

  - name: a signal that one replica reads is silent
    interval: 1m
    input_series:
      - {series: 'burstscale_signal_stale{namespace="shop",revision="app",instance="a",signal="backlog"}', values: 1x10}
      - {series: 'burstscale_signal_stale{namespace="shop",revision="app",instance="b",signal="backlog"}', values: 0x10}
    alert_rule_test:
      - {alertname: RevisionSignalStale, eval_time: 9m, exp_alerts: []}

  - name: a pause warns after 12 hours, although the daemon restarted
    interval: 1m
    input_series:
      - {series: 'burstscale_paused{namespace="shop",revision="app",instance="a"}', values: 1x300 stale _x3}
      - {series: 'burstscale_paused{namespace="shop",revision="app",instance="b"}', values: _x305 1x500}
    alert_rule_test:
      - {alertname: RevisionPauseForgotten, eval_time: 11h59m, exp_alerts: []}
      - alertname: RevisionPauseForgotten
        eval_time: 12h1m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision has been paused for a long time.
              description: shop/app has been paused for 12 hours or more, and its load changes nothing.
              runbook_url: docs/guides/runbooks.md#revisionpauseforgotten

  - name: a pause that was ended starts the wait anew
    interval: 1m
    input_series:
      - {series: 'burstscale_paused{namespace="shop",revision="app",instance="a"}', values: 1x300 0 1x500}
    alert_rule_test:
      - {alertname: RevisionPauseForgotten, eval_time: 13h, exp_alerts: []}

  - name: pods that stay denied warn
    interval: 1m
    input_series:
      - {series: 'burstscale_budget_denied_pods{namespace="shop",revision="app",instance="a",budget="gpus"}', values: 0 36x20}
      - {series: 'burstscale_unmet_pods{namespace="shop",revision="app",instance="a"}', values: 0 2x20}
    alert_rule_test:
      - {alertname: RevisionOverBudget, eval_time: 15m, exp_alerts: []}
      - alertname: RevisionOverBudget
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app, budget: gpus}
            exp_annotations:
              summary: A revision wants more pods than its budget has room for.
              description: The budget gpus has no room for all the pods that shop/app wants. It needs 2 more.
              runbook_url: docs/guides/runbooks.md#revisionoverbudget

  - name: a full budget is silent, and an exceeded one warns
    interval: 1m
    input_series:
      - {series: 'burstscale_budget_used{budget="gpus",instance="a"}', values: 16x20 18x20}
      - {series: 'burstscale_budget_size{budget="gpus",instance="a"}', values: 16x41}
    alert_rule_test:
      - {alertname: BudgetExceeded, eval_time: 20m, exp_alerts: []}
      - alertname: BudgetExceeded
        eval_time: 37m
        exp_alerts:
          - exp_labels: {severity: warning, budget: gpus}
            exp_annotations:
              summary: A budget's members have more pods than it allows.
              description: The members of the budget gpus take 2 more than its size.
              runbook_url: docs/guides/runbooks.md#budgetexceeded
