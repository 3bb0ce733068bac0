# Under `spec` stands a copy of conf/prometheus/alerts.yaml, which a test holds equal. Edit that file, and
# then run, at the top of the repository:
#   rule=conf/kubernetes/monitoring/prometheus-rule.yaml
#   sed -i '/^spec:/q' $rule && sed 's/^./  &/' conf/prometheus/alerts.yaml >> $rule
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: burstscale
spec:
  # Alerts for Prometheus 2.42 and later. docs/guides/runbooks.md has the runbooks.
  #
  # A condition is tested on each replica of the daemon, and only then merged by namespace and revision.
  # So replicas give one alert, and a stale one neither raises nor silences an alert about load.
  groups:
    - name: burstscale-revisions
      rules:
        - alert: RevisionOverloaded
          # Behind an activator, pods with a hard limit cannot show more than their capacity, so 95% is full.
          expr: |
            max by (namespace, revision) (
              (
                burstscale_panic_load > burstscale_ready_pods * burstscale_capacity_per_pod
                or (
                  burstscale_panic_load >= 0.95 * burstscale_ready_pods * burstscale_capacity_per_pod > 0
                  and burstscale_held_requests_unseen == 1
                  unless ignoring (cause) burstscale_negative_ebc_cause{cause!="overloaded"}
                  unless burstscale_container_concurrency == 0
                )
              )
              unless burstscale_activating == 1
              unless burstscale_stale == 1
            )
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: A revision has more load than its pods can carry.
            description: >-
              {{ define "number" }}{{ range query (print "round(max(" . "), 0.1)") }}{{ .Value }}{{ end }}{{ end -}}
              {{ $of := printf "{namespace=%q,revision=%q}" $labels.namespace $labels.revision -}}
              {{ $fresh := print $of " unless burstscale_stale" $of " == 1" -}}
              {{ $labels.namespace }}/{{ $labels.revision }} has a load of {{ printf "%.1f" $value }} on
              {{ template "number" print "burstscale_ready_pods" $fresh }} ready pods that carry
              {{ template "number" print "burstscale_capacity_per_pod" $fresh }} each.
              {{- if query (print "burstscale_needed_pods" $fresh) }} Without its queue, it needs
              {{ template "number" print "burstscale_needed_pods" $fresh }} pods
              {{- range query (print "max(burstscale_unmet_pods" $fresh ") > 0") }}, which is {{ .Value }} more than it may have{{ end }}.
              {{- else }} How many pods it needs cannot be told.{{ end }}
              {{- if query (print "burstscale_held_requests_unseen" $of " == 1 unless burstscale_stale" $of " == 1") }}
              Requests that an activator holds are unseen, so the real load may be far higher.{{ end }}
            runbook_url: docs/guides/runbooks.md#revisionoverloaded

        - alert: ExcessBurstCapacityNegative
          # The cause is no label of the alert: a change of label would restart the wait.
          expr: |
            min by (namespace, revision) (
              burstscale_excess_burst_capacity < 0
              and ignoring (cause)
                burstscale_negative_ebc_cause{cause=~"burst|pods_not_ready|at_max_scale|over_budget|paused|overloaded"}
              unless burstscale_stale == 1
            )
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: A revision's pods cannot absorb a burst.
            # Every number comes from the replica with the lowest value, so that they add up.
            description: >-
              {{ define "number" }}{{ range query (print "round(max(" . "), 0.1)") }}{{ .Value }}{{ end }}{{ end -}}
              {{ $of := printf "{namespace=%q,revision=%q}" $labels.namespace $labels.revision -}}
              {{ $fresh := print $of " unless burstscale_stale" $of " == 1" -}}
              {{ $labels.namespace }}/{{ $labels.revision }} has an excess burst capacity of {{ $value }}
              {{- range query (print "bottomk(1, burstscale_excess_burst_capacity" $fresh ")") }}
              {{- $of = printf "{namespace=%q,revision=%q,instance=%q}"
              .Labels.namespace .Labels.revision .Labels.instance }}{{ end }}:
              {{ template "number" print "burstscale_ready_pods" $of }} ready pods carry
              {{ template "number" print "burstscale_capacity_per_pod" $of }} each, the load is
              {{ template "number" print "burstscale_panic_load" $of }} and the target burst capacity
              {{ template "number" print "burstscale_target_burst_capacity" $of }}.
              {{- range query (print "burstscale_negative_ebc_cause" $of) }}
              The cause is {{ .Labels.cause }}.{{ end }}
              {{- range query (print "burstscale_pods_for_burst" $of) }}
              {{ .Value }} ready pods would clear it.{{ end }}
            runbook_url: docs/guides/runbooks.md#excessburstcapacitynegative

        - alert: ExcessBurstCapacityNegativeBySettings
          # Most small revisions are in this state all day, so its description runs no query.
          expr: |
            max by (namespace, revision) (
              burstscale_pods_for_burst
              and ignoring (cause) burstscale_negative_ebc_cause{cause="by_settings"}
              and burstscale_stable_load > 0
              unless burstscale_stale == 1
            )
          for: 10m
          labels:
            severity: info
          annotations:
            summary: A revision's settings keep the activator in its request path.
            description: >-
              {{ $labels.namespace }}/{{ $labels.revision }} has every pod that it wants, but they spare less than
              its target burst capacity. A lower one would clear it, and so would {{ $value }} pods.
            runbook_url: docs/guides/runbooks.md#excessburstcapacitynegativebysettings

        - alert: RevisionRequestPathFlapping
          # Going to zero and back switches the path by design. The `and` ends the alert with its revision.
          expr: |
            max by (namespace, revision) (
              round(increase(burstscale_mode_switches_total[10m])) >= 8
              and burstscale_stale == 0
              unless min_over_time(burstscale_ready_pods[10m]) == 0
            )
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: The activator keeps entering and leaving a revision's request path.
            description: >-
              {{ $labels.namespace }}/{{ $labels.revision }} switched between proxy and serve mode {{ $value }}
              times in 10 minutes.
            runbook_url: docs/guides/runbooks.md#revisionrequestpathflapping

        - alert: RevisionPanicNotEnding
          expr: |
            max by (namespace, revision) (
              burstscale_panic_mode == 1
              unless burstscale_panic_after_start == 1
              unless burstscale_stale == 1
            )
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: A revision stays in panic, and cannot scale down.
            description: >-
              {{ define "number" }}{{ range query (print "round(max(" . "), 0.1)") }}{{ .Value }}{{ end }}{{ end -}}
              {{ $of := printf "{namespace=%q,revision=%q}" $labels.namespace $labels.revision -}}
              {{ $fresh := print $of " unless burstscale_stale" $of " == 1" -}}
              {{ $labels.namespace }}/{{ $labels.revision }} is still in panic, with a load of
              {{ template "number" print "burstscale_panic_load" $fresh }} on
              {{ template "number" print "burstscale_ready_pods" $fresh }} ready pods.
              {{- range query (print "max(burstscale_needed_pods" $fresh ")") }} It needs {{ .Value }} pods.{{ end }}
            runbook_url: docs/guides/runbooks.md#revisionpanicnotending

        - alert: RevisionPodsBelowDesired
          # Losing every pod makes a revision stale, so a stale replica counts unless there is a fresh one.
          expr: |
            max by (namespace, revision) (
              burstscale_desired_pods - burstscale_ready_pods > 0
              unless burstscale_activating == 1
              unless (burstscale_stale == 1 and on (namespace, revision) burstscale_stale == 0)
            )
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: A revision does not get the pods that it wants.
            description: >-
              {{ $of := printf "{namespace=%q,revision=%q}" $labels.namespace $labels.revision -}}
              {{ $desired := print "burstscale_desired_pods" $of -}}
              {{ $labels.namespace }}/{{ $labels.revision }} lacks {{ $value }} of the
              {{ range query (print "max(" $desired " unless burstscale_stale" $of " == 1) or max(" $desired ")") }}
              {{- .Value }}{{ end }} pods that it wants.
            runbook_url: docs/guides/runbooks.md#revisionpodsbelowdesired

        - alert: RevisionGoalNotMet
          # The ratio remembers about an hour. Once delays have ended it falls to 61% in 30 minutes, and without
          # requests it stands still. Neither is worth an alert.
          expr: |
            max by (namespace, revision) (
              burstscale_delayed_ratio > burstscale_max_delayed_ratio
              and burstscale_delayed_ratio > 0.75 * burstscale_delayed_ratio offset 30m
              and max_over_time(burstscale_stable_load[15m]) > 0
              and on (namespace, revision) burstscale_revision_info{policy="goal"}
              unless burstscale_stale == 1
            )
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: The goal policy keeps missing a revision's goal.
            description: >-
              {{ $of := printf "{namespace=%q,revision=%q}" $labels.namespace $labels.revision -}}
              About {{ $value | humanizePercentage }} of the requests to {{ $labels.namespace }}/{{ $labels.revision }}
              wait too long, and its goal is
              {{ range query (print "min(burstscale_max_delayed_ratio" $of ")") }}{{ .Value | humanizePercentage }}{{ end }}.
            runbook_url: docs/guides/runbooks.md#revisiongoalnotmet

        - alert: RevisionDataStale
          expr: |
            count by (namespace, revision) (burstscale_stale == 1)
            unless on (namespace, revision) burstscale_stale == 0
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: A revision's load cannot be read.
            description: >-
              No replica of burstscale (of {{ $value }}) can read the load of
              {{ $labels.namespace }}/{{ $labels.revision }}. Its desired pods do not fall, and no alert about
              its load can fire.
            runbook_url: docs/guides/runbooks.md#revisiondatastale

        - alert: RevisionSignalStale
          expr: |
            count by (namespace, revision, signal) (burstscale_signal_stale == 1)
            unless on (namespace, revision, signal) burstscale_signal_stale == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: One of a revision's signals cannot be read.
            description: >-
              No replica of burstscale (of {{ $value }}) can read the signal {{ $labels.signal }} of
              {{ $labels.namespace }}/{{ $labels.revision }}. It asks for no more pods, and desired pods do not fall.
            runbook_url: docs/guides/runbooks.md#revisionsignalstale

        - alert: RevisionPauseForgotten
          # The range bridges a restart of the daemon, which would start the wait anew.
          expr: |
            max by (namespace, revision) (last_over_time(burstscale_paused[10m])) == 1
            unless on (namespace, revision) burstscale_paused == 0
          for: 12h
          labels:
            severity: warning
          annotations:
            summary: A revision has been paused for a long time.
            description: >-
              {{ $labels.namespace }}/{{ $labels.revision }} has been paused for 12 hours or more, and its load
              changes nothing.
            runbook_url: docs/guides/runbooks.md#revisionpauseforgotten

        - alert: RevisionOverBudget
          # The denied pods may be wanted for a queue, so the description does not go by them.
          expr: min by (namespace, revision, budget) (burstscale_budget_denied_pods) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: A revision wants more pods than its budget has room for.
            description: >-
              {{ $of := printf "{namespace=%q,revision=%q}" $labels.namespace $labels.revision -}}
              The budget {{ $labels.budget }} has no room for all the pods that
              {{ $labels.namespace }}/{{ $labels.revision }} wants.
              {{- range query (print "min(burstscale_unmet_pods" $of ") > 0") }} It needs {{ .Value }} more.{{ end }}
            runbook_url: docs/guides/runbooks.md#revisionoverbudget

        - alert: BudgetExceeded
          expr: min by (budget) (burstscale_budget_used - burstscale_budget_size) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: A budget's members have more pods than it allows.
            description: The members of the budget {{ $labels.budget }} take {{ $value }} more than its size.
            runbook_url: docs/guides/runbooks.md#budgetexceeded

    - name: burstscale-daemon
      rules:
        - alert: BurstscaleDown
          expr: absent(up{job="burstscale"} == 1)
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: Prometheus reaches no replica of burstscale.
            description: >-
              None of the {{ range query "count(up{job='burstscale'}) or vector(0)" }}{{ .Value }}{{ end }}
              targets of the job burstscale answers, so no alert about a revision can fire.
            runbook_url: docs/guides/runbooks.md#burstscaledown

        - alert: BurstscaleShardMissing
          # Each shard says how many there are. With none left, BurstscaleDown fires.
          # During a resize they differ on that, and stand in for those that are absent.
          expr: |
            max(burstscale_shards) - count(count by (index) (burstscale_shards)) > 0
            unless max(burstscale_resizing) == 1
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: Prometheus reaches no replica of a shard.
            description: >-
              {{ $value }} of the {{ range query "max(burstscale_shards)" }}{{ .Value }}{{ end }} shards cannot
              be reached, so their revisions are neither watched nor scaled. Those that answer:
              {{- range query "count by (index) (burstscale_shards)" | sortByLabel "index" }} {{ .Labels.index }}{{ end }}.
            runbook_url: docs/guides/runbooks.md#burstscaleshardmissing

        - alert: BurstscaleResizeUnfinished
          expr: count(burstscale_resizing == 1)
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: The count of shards has been changing for half an hour.
            description: >-
              {{ $value }} replicas see shards that differ on their count, or one that was shut down. Some may
              carry more than their share.
            runbook_url: docs/guides/runbooks.md#burstscaleresizeunfinished

        - alert: BurstscaleConfigReloadFailed
          expr: count(burstscale_config_last_reload_successful == 0)
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: burstscale cannot load its changed config.
            description: >-
              The config file is not wholly in force on {{ $value }} of the daemon's replicas. It is invalid,
              or has a change that takes a restart. The log says which.
            runbook_url: docs/guides/runbooks.md#burstscaleconfigreloadfailed

        # These three match any job, so that they cover activators and sidecars too.
        - alert: BurstscaleCertificateExpiring
          expr: min by (job, file) (burstscale_tls_expiry_timestamp_seconds) - time() < 6 * 3600
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: A certificate that burstscale uses is about to expire, or has.
            description: >-
              The certificate from {{ $labels.file }} in the job {{ $labels.job }}
              {{ if gt $value 0.0 }}expires in {{ $value | humanizeDuration }}{{ else }}has expired{{ end }}.
              New connections that rely on it fail from then on.
            runbook_url: docs/guides/runbooks.md#burstscalecertificateexpiring

        - alert: BurstscaleRenewalFailed
          expr: count by (job, file) (burstscale_tls_last_reload_successful == 0)
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: burstscale cannot use a renewed certificate, CA or token.
            description: >-
              {{ $labels.file }} cannot be used by {{ $value }} of the processes in the job {{ $labels.job }}.
              They keep what it held before, which a restart would lose.
            runbook_url: docs/guides/runbooks.md#burstscalerenewalfailed

        - alert: BurstscaleActivatorCutOff
          expr: count by (job) (burstscale_activator_connected_daemons == 0)
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: An activator reaches no daemon.
            description: >-
              No daemon hears from {{ $value }} of the activators in the job {{ $labels.job }}.
              Their routes go out of date, and the requests that they hold wake nothing.
            runbook_url: docs/guides/runbooks.md#burstscaleactivatorcutoff

        - alert: BurstscaleRecordingFailing
          expr: count(burstscale_recording_failing == 1)
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: burstscale cannot write its recording.
            description: >-
              {{ $value }} of the daemon's replicas cannot record. Decisions go on, but this time cannot be
              replayed.
            runbook_url: docs/guides/runbooks.md#burstscalerecordingfailing

        - alert: BurstscaleFallingBehind
          # The wait is longer than the range, so that one hiccup is no alert.
          expr: max(ceil(increase(burstscale_scrape_skipped_seconds_total[5m]))) > 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: burstscale cannot scrape every revision every second.
            description: A replica skipped {{ $value }} of its revisions' samples in 5 minutes.
            runbook_url: docs/guides/runbooks.md#burstscalefallingbehind

    # Without `kubernetes` in the daemon's config, these have no series and stay silent.
    - name: burstscale-kubernetes
      rules:
        - alert: KnativeDisagreesOnScale
          # The two sample different pods at different moments, so a pod or a fifth is let pass. That covers
          # the way to zero, where Knative says 0 while we still say 1. Knative's series are absent while we are
          # in charge, so this alert and the next are silent then.
          expr: |
            max by (namespace, revision) (
              abs(burstscale_desired_pods - burstscale_knative_desired_pods)
                > clamp_min(burstscale_desired_pods / 5, 1)
              unless burstscale_stale == 1
              unless burstscale_held_requests_unseen == 1
              unless burstscale_panic_after_start == 1
              unless on (namespace, revision) burstscale_revision_info{policy="goal"}
              unless on (namespace, revision) (
                burstscale_paused == 1 or burstscale_schedule_min_scale or burstscale_schedule_max_scale
                or burstscale_signal_stale or burstscale_budget_denied_pods > 0
              )
            )
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: Knative's autoscaler and burstscale want different numbers of pods.
            description: >-
              {{ define "number" }}{{ range query (print "round(max(" . "), 0.1)") }}{{ .Value }}{{ end }}{{ end -}}
              {{ $of := printf "{namespace=%q,revision=%q}" $labels.namespace $labels.revision -}}
              {{ $fresh := print $of " unless burstscale_stale" $of " == 1" -}}
              For {{ $labels.namespace }}/{{ $labels.revision }}, Knative wants
              {{ template "number" print "burstscale_knative_desired_pods" $fresh }} pods and burstscale
              {{ template "number" print "burstscale_desired_pods" $fresh }}, at a stable load of
              {{ template "number" print "burstscale_stable_load" $fresh }}.
            runbook_url: docs/guides/runbooks.md#knativedisagreesonscale

        - alert: KnativeDisagreesOnMode
          # Where a tenth more or less load would turn the sign of EBC, either mode is right.
          expr: |
            max by (namespace, revision) (
              burstscale_knative_proxy_mode != burstscale_proxy_mode
              unless (
                abs(burstscale_excess_burst_capacity) <= clamp_min(burstscale_panic_load / 10, 1)
                and burstscale_target_burst_capacity > 0
              )
              unless (burstscale_recommended_pods == 0 and burstscale_desired_pods <= 1)
              unless burstscale_knative_desired_pods == 0
              unless burstscale_stale == 1
              unless burstscale_held_requests_unseen == 1
            )
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: Knative and burstscale differ on whether the activator belongs in the request path.
            description: >-
              {{ $of := printf "{namespace=%q,revision=%q}" $labels.namespace $labels.revision -}}
              Knative has {{ $labels.namespace }}/{{ $labels.revision }} in
              {{ if eq $value 1.0 }}proxy{{ else }}serve{{ end }} mode, but burstscale finds an excess burst
              capacity of
              {{ range query (print "min(burstscale_excess_burst_capacity" $of " unless burstscale_stale" $of " == 1)") }}
              {{- .Value }}{{ end }}.
            runbook_url: docs/guides/runbooks.md#knativedisagreesonmode

        - alert: KnativeConfigInvalid
          expr: count(burstscale_knative_config_valid == 0)
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: burstscale cannot use Knative's config-autoscaler.
            description: >-
              {{ $value }} of the daemon's replicas find config-autoscaler invalid, and go by the keys from
              before it.
            runbook_url: docs/guides/runbooks.md#knativeconfiginvalid

        - alert: RevisionRefused
          expr: max by (namespace, revision, reason) (burstscale_refused)
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: burstscale refuses a Deployment or PodAutoscaler.
            description: "{{ $labels.namespace }}/{{ $labels.revision }} is refused as {{ $labels.reason }}."
            runbook_url: docs/guides/runbooks.md#revisionrefused

        - alert: BurstscaleDiscoveryStale
          # Every watch fails with the API server, which is one alert.
          expr: |
            count by (resource) (
              burstscale_discovery_stale == 1
              unless ignoring (resource) burstscale_discovery_stale{resource="apiserver"} == 1
              or burstscale_discovery_stale{resource="apiserver"} == 1
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: burstscale does not see changes in the cluster.
            description: "{{ $value }} of the daemon's replicas cannot watch {{ $labels.resource }}."
            runbook_url: docs/guides/runbooks.md#burstscalediscoverystale

        - alert: BurstscaleNoLeader
          # The series exists once a Deployment asks to be scaled. `shard` is a label of the target, if any.
          expr: |
            count by (shard) (burstscale_leader == 0)
            unless on (shard) burstscale_leader == 1
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: No replica of burstscale may scale Deployments.
            description: >-
              None of the {{ $value }} replicas{{ with $labels.shard }} of shard {{ . }}{{ end }} holds the
              Lease, so Deployments keep the replicas that they have.
            runbook_url: docs/guides/runbooks.md#burstscalenoleader

        - alert: BurstscaleWritesFailing
          # The wait is longer than the range, so that a write which succeeds on a retry is no alert.
          expr: ceil(sum(increase(burstscale_kubernetes_writes_total{result="error"}[3m]))) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: burstscale cannot write its decisions to the cluster.
            description: "{{ $value }} writes to the API server failed in 3 minutes."
            runbook_url: docs/guides/runbooks.md#burstscalewritesfailing

    # Only with `knative-action: scale`. Every replica must see the fault, since one that is cut off sees all
    # Leases run out.
    - name: burstscale-knative-leases
      rules:
        - alert: KnativeLeasesUnheld
          # A released Lease lies for up to 22 s before Knative looks.
          expr: min(burstscale_knative_lease_holders{holder="nobody"}) > 0
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: Nobody scales Knative's revisions.
            description: >-
              {{ $value }} of Knative's bucket Leases have no holder, so their revisions are not scaled and do
              not wake.
            runbook_url: docs/guides/runbooks.md#knativeleasesunheld

        - alert: KnativeLeasesSplit
          # A replica gives a part of the Leases back after 30 s.
          expr: min(count without (holder) (burstscale_knative_lease_holders{holder!="nobody"} > 0)) > 1
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: Knative's bucket Leases are in different hands.
            description: >-
              The Leases are split among {{ $value }} parties. burstscale writes only while one replica holds
              them all, so the revisions of its part are not scaled and do not wake.
            runbook_url: docs/guides/runbooks.md#knativeleasessplit

        - alert: KnativeUnexpectedlyInCharge
          expr: |
            min(burstscale_knative_lease_holders{holder="knative"}) > 0
            unless max(burstscale_knative_handed_back) == 1
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: Knative's autoscaler scales although burstscale is meant to.
            description: >-
              Knative holds {{ $value }} of the bucket Leases, and they were not handed back. Revisions are
              scaled by its rules, whatever their burstscale/policy.
            runbook_url: docs/guides/runbooks.md#knativeunexpectedlyincharge

        - alert: KnativeReportsBlocked
          # Only the replica in charge can tell, so one is enough.
          expr: count(burstscale_knative_reports_blocked == 1)
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: The reports of Knative's activators do not reach burstscale.
            description: >-
              {{ $value }} of the daemon's replicas got no report while in charge. Revisions at zero do not wake
              under burstscale.
            runbook_url: docs/guides/runbooks.md#knativereportsblocked
