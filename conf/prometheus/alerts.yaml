# Alerts for Prometheus 2.42 and later. docs/guides/runbooks.md has the runbooks.
#
# A condition is tested on each replica of the daemon, and only then merged by cluster, namespace and revision.
# So replicas give one alert, and a stale one neither raises nor silences an alert about load.
# The label `cluster` keeps clusters apart in a shared store, and may be absent.
groups:
  # What users got, for the alerts below. A request may pass both kinds of proxy, so the higher count stands.
  - name: burstscale-requests
    rules:
      # `increase` misses what a counter has when it is first scraped, such as all that a new pod dropped in a
      # burst. At these targets that is recent. At others, it may be weeks old.
      - record: burstscale:new_series_are_recent
        expr: |
          group by (cluster, job, instance) (
            max_over_time(burstscale_build_info[5m])
            and on (cluster, job, instance) (
              burstscale_build_info offset 5m or max_over_time(process_start_time_seconds[5m]) > time() - 300
            )
          )

      - record: burstscale:requests:increase5m
        expr: |
          max by (cluster, namespace, revision, result) (
            label_replace(sum by (cluster, namespace, revision, result) (
              (max_over_time(burstscale_sidecar_requests_total{revision!=""}[5m]) > 0)
                unless burstscale_sidecar_requests_total offset 5m
                and on (cluster, job, instance) burstscale:new_series_are_recent
              or increase(burstscale_sidecar_requests_total{revision!=""}[5m]) > 0
            ), "proxy", "sidecar", "", "")
            or sum by (cluster, namespace, revision, result) (
              (max_over_time(burstscale_activator_requests_total{revision!=""}[5m]) > 0)
                unless burstscale_activator_requests_total offset 5m
                and on (cluster, job, instance) burstscale:new_series_are_recent
              or increase(burstscale_activator_requests_total{revision!=""}[5m]) > 0
            )
          )

      # 499 is no response. A sidecar counts it for a request that an activator ends with a 504.
      - record: burstscale:responses:increase5m
        expr: |
          max by (cluster, namespace, revision, code) (
            label_replace(sum by (cluster, namespace, revision, code) (
              (max_over_time(burstscale_sidecar_responses_total{revision!="",code!="499"}[5m]) > 0)
                unless burstscale_sidecar_responses_total offset 5m
                and on (cluster, job, instance) burstscale:new_series_are_recent
              or increase(burstscale_sidecar_responses_total{revision!="",code!="499"}[5m]) > 0
            ), "proxy", "sidecar", "", "")
            or sum by (cluster, namespace, revision, code) (
              (max_over_time(burstscale_activator_responses_total{revision!="",code!="499"}[5m]) > 0)
                unless burstscale_activator_responses_total offset 5m
                and on (cluster, job, instance) burstscale:new_series_are_recent
              or increase(burstscale_activator_responses_total{revision!="",code!="499"}[5m]) > 0
            )
          )

      - record: burstscale:failed_requests:increase5m
        expr: |
          sum by (cluster, namespace, revision) (burstscale:responses:increase5m{code=~"5.."})
          or 0 * sum by (cluster, namespace, revision) (burstscale:responses:increase5m)

      # A proxy may have tried elsewhere with a request that another refused, so clients must have got errors.
      # `cut` and `abandoned` are left out, since a client can bring those about.
      - record: burstscale:dropped_requests:increase5m
        expr: |
          burstscale:requests:increase5m{result=~"queue_full|timeout|upstream_error|no_pod|removed"}
          unless on (cluster, namespace, revision) burstscale:failed_requests:increase5m == 0

      # A request that passes both proxies is in both histograms, and mostly waits at one. So a twentieth to a
      # tenth of the requests waited this long. `> 0` drops the NaN of an idle revision.
      - record: burstscale:wait_seconds:p95_3m
        expr: |
          histogram_quantile(0.95, sum by (cluster, namespace, revision, le) (
            label_replace(rate(burstscale_sidecar_wait_seconds_bucket{revision!=""}[3m]), "proxy", "sidecar", "", "")
            or rate(burstscale_activator_wait_seconds_bucket{revision!=""}[3m])
          )) > 0

  - name: burstscale-revisions
    rules:
      - alert: RevisionOverloaded
        # Behind an activator, pods with a hard limit cannot show more than their capacity, so 95% is full.
        expr: |
          max by (cluster, namespace, revision) (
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
          # What users get, how the pods stand, and what to do. The next four alerts say the same, since one
          # may silence the others. The gauges come from the fresh replica with the least room, so that they add up.
          description: &diagnosis >-
            {{ $id := printf "cluster=%q,namespace=%q,revision=%q" $labels.cluster $labels.namespace $labels.revision -}}
            {{ $of := print "{" $id "}" -}}
            {{ $labels.namespace }}/{{ $labels.revision }}{{ with $labels.cluster }} in {{ . }}{{ end }}:

            {{- $failed := query (print "round(burstscale:failed_requests:increase5m" $of ") > 0") }}
            {{- $dropped := query (print "round(burstscale:dropped_requests:increase5m" $of ") > 0") }}
            {{- $waiting := query (print "sum({__name__=~'burstscale_(sidecar|activator)_waiting_requests'," $id "})") }}
            {{- range $failed }} {{ .Value }} of
            {{ range query (print "round(sum(burstscale:responses:increase5m" $of "))") }}{{ .Value }}{{ end }}
            requests got a 5xx in the last 5 minutes.{{ end }}
            {{- if $dropped }} The proxies dropped
            {{- range $i, $_ := sortByLabel "result" $dropped }}{{ if $i }},{{ end }} {{ .Value }} for {{ .Labels.result }}{{ end }}.
            {{- else if $failed }} The proxies dropped none, so those are the app's own.
            {{- else if $waiting }} No request has failed in the last 5 minutes.
            {{- else }} Waits and failures are unknown, as no proxy of burstscale is scraped for it.{{ end }}
            {{- range $waiting }} {{ if .Value }}Requests are waiting: {{ .Value }} now{{ else }}None is waiting now{{ end }}.{{ end }}
            {{- range query (print "burstscale:wait_seconds:p95_3m" $of " >= 0.1") }}
            The slowest twentieth waited about {{ printf "%.1f" .Value }} s or more.{{ end }}

            {{- range query (print "bottomk(1, burstscale_ready_pods" $of " * burstscale_capacity_per_pod" $of
            " - burstscale_panic_load" $of " unless burstscale_stale" $of " == 1)") }}
            {{- $replica := printf "%s,instance=%q" $id .Labels.instance }}
            {{- $load := 0.0 }}{{ $ready := 0.0 }}{{ $desired := 0.0 }}{{ $capacity := 0.0 }}{{ $ebc := 0.0 }}
            {{- $tbc := 0.0 }}{{ $needed := -1.0 }}{{ $forBurst := 0.0 }}{{ $max := -1.0 }}{{ $cap := -1.0 }}
            {{- $cause := "" }}{{ $budget := "" }}{{ $paused := 0.0 }}{{ $unseen := 0.0 }}
            {{- range query (print "{__name__=~'burstscale_(panic_load|(ready|desired|needed|budget_denied)_pods|"
            "capacity_per_pod|(excess|target)_burst_capacity|pods_for_burst|(schedule_)?max_scale|"
            "negative_ebc_cause|paused|held_requests_unseen)'," $replica "}") }}
            {{- $name := reReplaceAll "^burstscale_" "" .Labels.__name__ }}
            {{- if eq $name "panic_load" }}{{ $load = .Value }}
            {{- else if eq $name "ready_pods" }}{{ $ready = .Value }}
            {{- else if eq $name "desired_pods" }}{{ $desired = .Value }}
            {{- else if eq $name "needed_pods" }}{{ $needed = .Value }}
            {{- else if eq $name "capacity_per_pod" }}{{ $capacity = .Value }}
            {{- else if eq $name "excess_burst_capacity" }}{{ $ebc = .Value }}
            {{- else if eq $name "target_burst_capacity" }}{{ $tbc = .Value }}
            {{- else if eq $name "pods_for_burst" }}{{ $forBurst = .Value }}
            {{- else if eq $name "max_scale" }}{{ $max = .Value }}
            {{- else if eq $name "schedule_max_scale" }}{{ $cap = .Value }}
            {{- else if eq $name "paused" }}{{ $paused = .Value }}
            {{- else if eq $name "held_requests_unseen" }}{{ $unseen = .Value }}
            {{- else if eq $name "negative_ebc_cause" }}{{ $cause = .Labels.cause }}
            {{- else if .Value }}{{ $budget = .Labels.budget }}{{ end }}{{ end }}
            The load is {{ printf "%.1f" $load }} on {{ $ready }} ready pod{{ if ne $ready 1.0 }}s{{ end }}
            with room for {{ $capacity }}{{ if ne $ready 1.0 }} each{{ end }}.
            {{- if $unseen }} Requests that an activator holds are unseen, so the real load may be far higher.{{ end }}
            {{- if and (gt $tbc 0.0) (lt $ebc 0.0) }}
            With a target burst capacity of {{ $tbc }}, the excess burst capacity is {{ $ebc }}.{{ end }}
            {{- with $cause }} The cause is {{ . }}.{{ end }}

            {{- if lt $needed 0.0 }}
            {{- range query (print "ceil(burstscale_panic_load{" $replica "} / burstscale_target_per_pod{" $replica "})") }}
            {{- $needed = .Value }} With its queue, the load calls for {{ $needed }} pods, and fewer may do.{{ end }}
            {{- else if gt $needed $ready }} It needs {{ $needed }} pod{{ if ne $needed 1.0 }}s{{ end }}.{{ end }}
            {{- if and $paused (lt $desired $needed) }} End its pause.{{ end }}
            {{- if and (ge $max 0.0) (lt $max $needed) }} Raise max-scale from {{ $max }} to {{ $needed }}.{{ end }}
            {{- if and (ge $cap 0.0) (lt $cap $needed) }} Raise the schedule's max-scale from {{ $cap }} to {{ $needed }}.{{ end }}
            {{- with $budget }} Raise the size of the budget {{ . }} to what `burstscale status` gives.{{ end }}
            {{- if lt $ready $desired }} Find out why only {{ $ready }} of {{ $desired }} desired pods are ready.{{ end }}
            {{- if and (lt $ebc 0.0) $forBurst (or (gt $forBurst $needed) (eq $cause "burst")) }}
            {{- if lt $forBurst $needed }}{{ $forBurst = $needed }}{{ end }}
            For room for a burst, set min-scale{{ if and (ge $max 0.0) (lt $max $forBurst) }} and max-scale{{ end }}
            {{- if and (ge $cap 0.0) (lt $cap $forBurst) }} and the schedule's max-scale{{ end }} to {{ $forBurst }}.
            To leave bursts to the activator instead, set target-burst-capacity to -1.{{ end }}
            {{- else }} Its load is unknown.{{ end }}
          runbook_url: docs/guides/runbooks.md#revisionoverloaded

      # What an overload leaves in a range or an average is no news to whoever has just ended it.
      # This stands here so that the alerts below end in the same evaluation as the overload.
      - record: burstscale:overload_just_ended
        expr: |
          group by (cluster, namespace, revision) (
            max_over_time(ALERTS{alertname="RevisionOverloaded",alertstate="firing"}[5m])
            unless ALERTS{alertname="RevisionOverloaded",alertstate="firing"}
          )

      - alert: RevisionDroppingRequests
        expr: |
          sum by (cluster, namespace, revision) (burstscale:dropped_requests:increase5m)
            >= clamp_min(0.01 * sum by (cluster, namespace, revision) (burstscale:requests:increase5m), 10)
          unless burstscale:failed_requests:increase5m
            < clamp_min(0.01 * sum by (cluster, namespace, revision) (burstscale:responses:increase5m), 10)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A revision's requests are being dropped.
          description: *diagnosis
          runbook_url: docs/guides/runbooks.md#revisiondroppingrequests

      - alert: RevisionRequestsFailing
        # The wait is longer than the range, so that one bad moment is no alert.
        expr: |
          burstscale:failed_requests:increase5m
            >= clamp_min(0.05 * sum by (cluster, namespace, revision) (burstscale:responses:increase5m), 10)
          unless burstscale:overload_just_ended
        for: 7m
        labels:
          severity: warning
        annotations:
          summary: A revision keeps answering with server errors.
          description: *diagnosis
          runbook_url: docs/guides/runbooks.md#revisionrequestsfailing

      - alert: RevisionRequestsWaiting
        # The wait is longer than the range, so that one cold start or burst is no alert.
        # Without a daemon to give max-wait, its default stands.
        expr: |
          burstscale:wait_seconds:p95_3m > (
            max by (cluster, namespace, revision) (burstscale_max_wait_seconds)
            or group by (cluster, namespace, revision) (burstscale:wait_seconds:p95_3m)
          )
          and sum by (cluster, namespace, revision) (burstscale:requests:increase5m{result="forwarded"}) >= 50
          unless burstscale:overload_just_ended
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A revision's requests keep waiting longer than its max-wait.
          description: *diagnosis
          runbook_url: docs/guides/runbooks.md#revisionrequestswaiting

      - alert: ExcessBurstCapacityNegative
        # The cause is no label of the alert: a change of label would restart the wait.
        expr: |
          min by (cluster, namespace, revision) (
            burstscale_excess_burst_capacity < 0
            and ignoring (cause)
              burstscale_negative_ebc_cause{cause=~"burst|pods_not_ready|at_max_scale|over_budget|paused|overloaded"}
            unless ignoring (cause) (
              burstscale_negative_ebc_cause{cause=~"burst|pods_not_ready"}
              and on (cluster, namespace, revision) burstscale:overload_just_ended
            )
            unless burstscale_stale == 1
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A revision's pods cannot absorb a burst.
          description: *diagnosis
          runbook_url: docs/guides/runbooks.md#excessburstcapacitynegative

      - alert: ExcessBurstCapacityNegativeBySettings
        # Most small revisions are in this state all day, so its description runs no query.
        expr: |
          max by (cluster, namespace, revision) (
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
        # A revision that has just the pods it needs often flaps, which matters only if requests are delayed.
        # Once delays have ended their ratio falls to 92% in 5 minutes, and the wait is longer than that.
        expr: |
          max by (cluster, namespace, revision) (
            round(increase(burstscale_mode_switches_total[10m])) >= 8
            and burstscale_stale == 0
            unless min_over_time(burstscale_ready_pods[10m]) == 0
            unless burstscale_delayed_ratio <= burstscale_max_delayed_ratio
            unless burstscale_delayed_ratio <= 0.95 * burstscale_delayed_ratio offset 5m
          )
          unless burstscale:overload_just_ended
        for: 6m
        labels:
          severity: warning
        annotations:
          summary: The activator keeps entering and leaving a revision's request path.
          description: >-
            {{ $labels.namespace }}/{{ $labels.revision }} switched between proxy and serve mode {{ $value }}
            times in 10 minutes.
          runbook_url: docs/guides/runbooks.md#revisionrequestpathflapping

      - alert: RevisionPanicNotEnding
        # A worker has no load, and its panic goes on for as long as its backlog grows.
        expr: |
          max by (cluster, namespace, revision) (
            burstscale_panic_mode == 1
            unless on (cluster, namespace, revision) burstscale_revision_info{metric="signals"}
            unless burstscale_panic_after_start == 1
            unless burstscale_stale == 1
          )
          unless burstscale:overload_just_ended
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A revision stays in panic, and cannot scale down.
          description: >-
            {{ define "number" }}{{ range query (print "round(max(" . "), 0.1)") }}{{ .Value }}{{ end }}{{ end -}}
            {{ $of := printf "{cluster=%q,namespace=%q,revision=%q}" $labels.cluster $labels.namespace $labels.revision -}}
            {{ $fresh := print $of " unless burstscale_stale" $of " == 1" -}}
            {{ $labels.namespace }}/{{ $labels.revision }} is still in panic, with a load of
            {{ template "number" print "burstscale_panic_load" $fresh }} on
            {{ template "number" print "burstscale_ready_pods" $fresh }} ready pods.
            {{- range query (print "max(burstscale_needed_pods" $fresh ")") }} It needs {{ .Value }} pods.{{ end }}
          runbook_url: docs/guides/runbooks.md#revisionpanicnotending

      - alert: RevisionPodsBelowDesired
        # Losing every pod makes a revision stale, so a stale replica counts unless there is a fresh one.
        expr: |
          max by (cluster, namespace, revision) (
            burstscale_desired_pods - burstscale_ready_pods > 0
            unless burstscale_activating == 1
            unless (burstscale_stale == 1 and on (cluster, namespace, revision) burstscale_stale == 0)
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A revision does not get the pods that it wants.
          description: >-
            {{ $of := printf "{cluster=%q,namespace=%q,revision=%q}" $labels.cluster $labels.namespace $labels.revision -}}
            {{ $desired := print "burstscale_desired_pods" $of -}}
            {{ $labels.namespace }}/{{ $labels.revision }} lacks {{ $value }} of the
            {{ range query (print "max(" $desired " unless burstscale_stale" $of " == 1) or max(" $desired ")") }}
            {{- .Value }}{{ end }} pods that it wants.
          runbook_url: docs/guides/runbooks.md#revisionpodsbelowdesired

      - alert: RevisionGoalNotMet
        # The ratio remembers about an hour. Once delays have ended it falls to 61% in 30 minutes, and without
        # requests it stands still. Neither is worth an alert.
        expr: |
          max by (cluster, namespace, revision) (
            burstscale_delayed_ratio > burstscale_max_delayed_ratio
            and burstscale_delayed_ratio > 0.75 * burstscale_delayed_ratio offset 30m
            and max_over_time(burstscale_stable_load[15m]) > 0
            and on (cluster, namespace, revision) burstscale_revision_info{policy="goal"}
            unless burstscale_stale == 1
          )
          unless max_over_time(burstscale:overload_just_ended[25m])
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The goal policy keeps missing a revision's goal.
          description: >-
            {{ $of := printf "{cluster=%q,namespace=%q,revision=%q}" $labels.cluster $labels.namespace $labels.revision -}}
            About {{ $value | humanizePercentage }} of the requests to {{ $labels.namespace }}/{{ $labels.revision }}
            wait too long, and its goal is
            {{ range query (print "min(burstscale_max_delayed_ratio" $of ")") }}{{ .Value | humanizePercentage }}{{ end }}.
          runbook_url: docs/guides/runbooks.md#revisiongoalnotmet

      - alert: RevisionDataStale
        expr: |
          count by (cluster, namespace, revision) (burstscale_stale == 1)
          unless on (cluster, namespace, revision) burstscale_stale == 0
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

      - alert: RevisionPodsUnmet
        # ExcessBurstCapacityNegative and RevisionOverBudget tell of the shortages that are left out.
        expr: |
          min by (cluster, namespace, revision) (
            burstscale_unmet_pods > 0
            and ignoring (signal, cause) (burstscale_signal_leading == 1 or burstscale_shortage_cause)
            unless ignoring (cause) burstscale_negative_ebc_cause{cause=~"at_max_scale|over_budget|paused|overloaded"}
            unless ignoring (budget) burstscale_budget_denied_pods > 0
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A signal keeps asking for more pods than its revision may have.
          description: >-
            {{ $of := printf "{cluster=%q,namespace=%q,revision=%q}" $labels.cluster $labels.namespace $labels.revision -}}
            {{ $labels.namespace }}/{{ $labels.revision }}{{ with $labels.cluster }} in {{ . }}{{ end }} is short of
            {{ $value }} pod{{ if ne $value 1.0 }}s{{ end }}.
            {{- range query (print "topk(1, min by (signal) (burstscale_signal_pods" $of "))") }}
            {{- $needed := .Value }} The signal {{ .Labels.signal }} asks for {{ $needed }}.
            {{- if query (print "burstscale_paused" $of " == 1") }} End its pause.{{ end }}
            {{- range query (print "min(burstscale_max_scale" $of ") < " $needed) }} Raise max-scale from {{ .Value }} to {{ $needed }}.{{ end }}
            {{- range query (print "min(burstscale_schedule_max_scale" $of ") < " $needed) }} Raise the schedule's max-scale from {{ .Value }} to {{ $needed }}.{{ end }}
            {{- end }}
          runbook_url: docs/guides/runbooks.md#revisionpodsunmet

      - alert: RevisionSignalStale
        expr: |
          count by (cluster, namespace, revision, signal) (burstscale_signal_stale == 1)
          unless on (cluster, namespace, revision, signal) burstscale_signal_stale == 0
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
          max by (cluster, namespace, revision) (last_over_time(burstscale_paused[10m])) == 1
          unless on (cluster, namespace, revision) burstscale_paused == 0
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
        expr: min by (cluster, namespace, revision, budget) (burstscale_budget_denied_pods) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A revision wants more pods than its budget has room for.
          description: >-
            {{ $of := printf "{cluster=%q,namespace=%q,revision=%q}" $labels.cluster $labels.namespace $labels.revision -}}
            The budget {{ $labels.budget }} has no room for all the pods that
            {{ $labels.namespace }}/{{ $labels.revision }} wants.
            {{- range query (print "min(burstscale_unmet_pods" $of ") > 0") }} It needs {{ .Value }} more.{{ end }}
          runbook_url: docs/guides/runbooks.md#revisionoverbudget

      - alert: BudgetExceeded
        expr: min by (cluster, budget) (burstscale_budget_used - burstscale_budget_size) > 0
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
        # Only its past shows that a cluster should have targets, so one that has lost them all is missed for a day.
        expr: |
          group by (cluster) (up{job="burstscale"} or last_over_time(up{job="burstscale",cluster!=""}[1d]))
            unless on (cluster) up{job="burstscale"} == 1
          or on () absent(up{job="burstscale"} == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Prometheus reaches no replica of burstscale.
          description: >-
            None of the
            {{ range query (printf "count(up{job='burstscale',cluster=%q}) or vector(0)" $labels.cluster) }}{{ .Value }}{{ end }}
            targets of the job burstscale answers, so no alert about a revision can fire.
          runbook_url: docs/guides/runbooks.md#burstscaledown

      - alert: BurstscaleShardMissing
        # Each shard says how many there are. With none left, BurstscaleDown fires.
        # During a resize they differ on that, and stand in for those that are absent.
        expr: |
          max by (cluster) (burstscale_shards) - count by (cluster) (count by (cluster, index) (burstscale_shards)) > 0
          unless max by (cluster) (burstscale_resizing) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Prometheus reaches no replica of a shard.
          description: >-
            {{ $shards := printf "burstscale_shards{cluster=%q}" $labels.cluster -}}
            {{ $value }} of the {{ range query (print "max(" $shards ")") }}{{ .Value }}{{ end }} shards cannot
            be reached, so their revisions are neither watched nor scaled. Those that answer:
            {{- range query (print "count by (index) (" $shards ")") | sortByLabel "index" }} {{ .Labels.index }}{{ end }}.
          runbook_url: docs/guides/runbooks.md#burstscaleshardmissing

      - alert: BurstscaleResizeUnfinished
        expr: count by (cluster) (burstscale_resizing == 1)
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
        expr: count by (cluster) (burstscale_config_last_reload_successful == 0)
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
        expr: min by (cluster, job, file) (burstscale_tls_expiry_timestamp_seconds) - time() < 6 * 3600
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
        expr: count by (cluster, job, file) (burstscale_tls_last_reload_successful == 0)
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
        expr: count by (cluster, job) (burstscale_activator_connected_daemons == 0)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: An activator reaches no daemon.
          description: >-
            No daemon hears from {{ $value }} of the activators in the job {{ $labels.job }}.
            Their routes go out of date, and the requests that they hold wake nothing.
          runbook_url: docs/guides/runbooks.md#burstscaleactivatorcutoff

      - alert: BurstscaleRequestsUnrouted
        # These refusals have no revision, so no alert about a revision sees them. Their series begins with the first.
        expr: |
          round(sum by (cluster, job) (
            max_over_time(burstscale_activator_responses_total{revision="",code="503"}[5m])
              unless burstscale_activator_responses_total offset 5m
              and on (cluster, job, instance) burstscale:new_series_are_recent
            or increase(burstscale_activator_responses_total{revision="",code="503"}[5m])
          )) >= 10
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Activators refuse requests because they lack routes.
          description: >-
            The activators in the job {{ $labels.job }} answered {{ $value }} requests with 503 no_routes in
            5 minutes, as they do not hear from every shard of the daemon.
          runbook_url: docs/guides/runbooks.md#burstscalerequestsunrouted

      - alert: BurstscaleRecordingFailing
        expr: count by (cluster) (burstscale_recording_failing == 1)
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
        expr: max by (cluster) (ceil(increase(burstscale_scrape_skipped_seconds_total[5m]))) > 0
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
          max by (cluster, namespace, revision) (
            abs(burstscale_desired_pods - burstscale_knative_desired_pods)
              > clamp_min(burstscale_desired_pods / 5, 1)
            unless burstscale_stale == 1
            unless burstscale_held_requests_unseen == 1
            unless burstscale_panic_after_start == 1
            unless on (cluster, namespace, revision) burstscale_revision_info{policy="goal"}
            unless on (cluster, namespace, revision) (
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
            {{ $of := printf "{cluster=%q,namespace=%q,revision=%q}" $labels.cluster $labels.namespace $labels.revision -}}
            {{ $fresh := print $of " unless burstscale_stale" $of " == 1" -}}
            For {{ $labels.namespace }}/{{ $labels.revision }}, Knative wants
            {{ template "number" print "burstscale_knative_desired_pods" $fresh }} pods and burstscale
            {{ template "number" print "burstscale_desired_pods" $fresh }}, at a stable load of
            {{ template "number" print "burstscale_stable_load" $fresh }}.
          runbook_url: docs/guides/runbooks.md#knativedisagreesonscale

      - alert: KnativeDisagreesOnMode
        # Where a tenth more or less load would turn the sign of EBC, either mode is right.
        expr: |
          max by (cluster, namespace, revision) (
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
            {{ $of := printf "{cluster=%q,namespace=%q,revision=%q}" $labels.cluster $labels.namespace $labels.revision -}}
            Knative has {{ $labels.namespace }}/{{ $labels.revision }} in
            {{ if eq $value 1.0 }}proxy{{ else }}serve{{ end }} mode, but burstscale finds an excess burst
            capacity of
            {{ range query (print "min(burstscale_excess_burst_capacity" $of " unless burstscale_stale" $of " == 1)") }}
            {{- .Value }}{{ end }}.
          runbook_url: docs/guides/runbooks.md#knativedisagreesonmode

      - alert: KnativeConfigInvalid
        expr: count by (cluster) (burstscale_knative_config_valid == 0)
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
        expr: max by (cluster, namespace, revision, reason) (burstscale_refused)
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
          count by (cluster, resource) (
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
          count by (cluster, shard) (burstscale_leader == 0)
          unless on (cluster, shard) burstscale_leader == 1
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
        expr: ceil(sum by (cluster) (increase(burstscale_kubernetes_writes_total{result="error"}[3m]))) > 0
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
        expr: min by (cluster) (burstscale_knative_lease_holders{holder="nobody"}) > 0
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
        expr: min by (cluster) (count without (holder) (burstscale_knative_lease_holders{holder!="nobody"} > 0)) > 1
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
          min by (cluster) (burstscale_knative_lease_holders{holder="knative"}) > 0
          unless max by (cluster) (burstscale_knative_handed_back) == 1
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
        expr: count by (cluster) (burstscale_knative_reports_blocked == 1)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The reports of Knative's activators do not reach burstscale.
          description: >-
            {{ $value }} of the daemon's replicas got no report while in charge. Revisions at zero do not wake
            under burstscale.
          runbook_url: docs/guides/runbooks.md#knativereportsblocked
