# The goal policy.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: an hour above the goal warns, once for two replicas
    interval: 1m
    input_series:
      - {series: 'burstscale_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.04x120}
      - {series: 'burstscale_max_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.01x120}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 5x120}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x120}
      - {series: 'burstscale_revision_info{namespace="shop",revision="app",instance="a",policy="goal"}', values: 1x120}
      - {series: 'burstscale_delayed_ratio{namespace="shop",revision="app",instance="b"}', values: 0.04x120}
      - {series: 'burstscale_max_delayed_ratio{namespace="shop",revision="app",instance="b"}', values: 0.01x120}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="b"}', values: 5x120}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="b"}', values: 0x120}
      - {series: 'burstscale_revision_info{namespace="shop",revision="app",instance="b",policy="goal"}', values: 1x120}
    alert_rule_test:
      - {alertname: RevisionGoalNotMet, eval_time: 59m, exp_alerts: []}
      - alertname: RevisionGoalNotMet
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: The goal policy keeps missing a revision's goal.
              description: About 4% of the requests to shop/app wait too long, and its goal is 1%.
              runbook_url: docs/guides/runbooks.md#revisiongoalnotmet

  - name: a goal that is met is silent
    interval: 1m
    input_series:
      - {series: 'burstscale_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.009x120}
      - {series: 'burstscale_max_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.01x120}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 5x120}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x120}
      - {series: 'burstscale_revision_info{namespace="shop",revision="app",instance="a",policy="goal"}', values: 1x120}
    alert_rule_test:
      - {alertname: RevisionGoalNotMet, eval_time: 90m, exp_alerts: []}

  - name: the kpa policy has no goal to miss
    interval: 1m
    input_series:
      - {series: 'burstscale_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.04x120}
      - {series: 'burstscale_max_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.01x120}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 5x120}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x120}
      - {series: 'burstscale_revision_info{namespace="shop",revision="app",instance="a",policy="kpa"}', values: 1x120}
    alert_rule_test:
      - {alertname: RevisionGoalNotMet, eval_time: 90m, exp_alerts: []}

  - name: one bad spell that is being forgotten is silent
    interval: 1m
    input_series:
      - {series: 'burstscale_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.2x14 0.156x14 0.121x14 0.094x14 0.074x14 0.057x14 0.045x14}
      - {series: 'burstscale_max_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.01x120}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 5x120}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x120}
      - {series: 'burstscale_revision_info{namespace="shop",revision="app",instance="a",policy="goal"}', values: 1x120}
    alert_rule_test:
      - {alertname: RevisionGoalNotMet, eval_time: 61m, exp_alerts: []}
      - {alertname: RevisionGoalNotMet, eval_time: 90m, exp_alerts: []}

  - name: a share that was left by the last requests is silent
    interval: 1m
    input_series:
      - {series: 'burstscale_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.5x120}
      - {series: 'burstscale_max_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.01x120}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 1x5 0x115}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x120}
      - {series: 'burstscale_revision_info{namespace="shop",revision="app",instance="a",policy="goal"}', values: 1x120}
    alert_rule_test:
      - {alertname: RevisionGoalNotMet, eval_time: 90m, exp_alerts: []}

  - name: stale data is silent
    interval: 1m
    input_series:
      - {series: 'burstscale_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.04x120}
      - {series: 'burstscale_max_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.01x120}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 5x120}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 1x120}
      - {series: 'burstscale_revision_info{namespace="shop",revision="app",instance="a",policy="goal"}', values: 1x120}
    alert_rule_test:
      - {alertname: RevisionGoalNotMet, eval_time: 90m, exp_alerts: []}

  - name: the goal policy is meant to differ from Knative
    interval: 1m
    input_series:
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app"}', values: 3x20}
      - {series: 'burstscale_knative_desired_pods{namespace="shop",revision="app"}', values: 9x20}
      - {series: 'burstscale_revision_info{namespace="shop",revision="app",policy="goal"}', values: 1x20}
    alert_rule_test:
      - {alertname: KnativeDisagreesOnScale, eval_time: 15m, exp_alerts: []}
