# Routes by severity, and lets the graver alert about a revision silence the lesser.
# The receivers are empty: alerts show in Alertmanager and go nowhere until you fill them (docs/guides/monitoring.md).
route:
  receiver: ticket
  group_by: [alertname, cluster, namespace]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 4h
  routes:
    # An overload and the requests that it drops are one page. Were one to silence the other, that one would page
    # as the first ends.
    - matchers: [severity = critical, revision =~ .+]
      receiver: page
      group_by: [cluster, namespace]
    - matchers: [severity = critical]
      receiver: page
    - matchers: [severity = info]
      receiver: nobody

receivers:
  - name: page
  - name: ticket
  - name: nobody

# Alerts without a revision would count as having an equal one, so the source must have one.
inhibit_rules:
  - source_matchers: [severity = critical, revision =~ .+]
    target_matchers: [severity =~ warning|info]
    equal: [cluster, namespace, revision]
  - source_matchers: [severity = warning, revision =~ .+]
    target_matchers: [severity = info]
    equal: [cluster, namespace, revision]
  - source_matchers: [alertname = BurstscaleDown]
    target_matchers: [alertname =~ Burstscale.+, severity = warning]
    equal: [cluster]
