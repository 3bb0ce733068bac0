# Optional: burstscale's series under Knative's names and labels, for dashboards made for Knative.
# Do not load this where Prometheus also scrapes Knative's autoscaler: sums would count each revision twice.
groups:
  # Knative 1.19 and later.
  - name: burstscale-knative-new-names
    rules:
      # 1 for each replica to go by: the fresh ones, or all if none is.
      - record: burstscale:knative_new_labels:info
        expr: |
          label_replace(label_replace(label_replace(label_replace(
            burstscale_revision_info unless on (cluster, namespace, revision, instance)
              (burstscale_stale == 1 and on (cluster, namespace, revision) burstscale_stale == 0),
            "k8s_namespace_name", "$1", "namespace", "(.*)"),
            "kn_service_name", "$1", "service", "(.*)"),
            "kn_configuration_name", "$1", "service", "(.*)"),
            "kn_revision_name", "$1", "revision", "(.*)")
      - record: kn_revision_capacity_excess
        expr: |
          min by (cluster, k8s_namespace_name, kn_service_name, kn_configuration_name, kn_revision_name) (
            burstscale:knative_new_labels:info
            * on (cluster, namespace, revision, instance) group_left () burstscale_excess_burst_capacity)
      - record: kn_revision_pods_desired
        expr: |
          max by (cluster, k8s_namespace_name, kn_service_name, kn_configuration_name, kn_revision_name) (
            burstscale:knative_new_labels:info
            * on (cluster, namespace, revision, instance) group_left () burstscale_recommended_pods)
      - record: kn_revision_pods_requested
        expr: |
          max by (cluster, k8s_namespace_name, kn_service_name, kn_configuration_name, kn_revision_name) (
            burstscale:knative_new_labels:info
            * on (cluster, namespace, revision, instance) group_left () burstscale_desired_pods)
      - record: kn_revision_pods_count
        expr: |
          max by (cluster, k8s_namespace_name, kn_service_name, kn_configuration_name, kn_revision_name) (
            burstscale:knative_new_labels:info
            * on (cluster, namespace, revision, instance) group_left () burstscale_ready_pods)
      - record: kn_revision_panic_mode
        expr: |
          max by (cluster, k8s_namespace_name, kn_service_name, kn_configuration_name, kn_revision_name) (
            burstscale:knative_new_labels:info
            * on (cluster, namespace, revision, instance) group_left () burstscale_panic_mode)
      - record: kn_revision_concurrency_stable
        expr: |
          max by (cluster, k8s_namespace_name, kn_service_name, kn_configuration_name, kn_revision_name) (
            burstscale:knative_new_labels:info{metric="concurrency"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_stable_load)
      - record: kn_revision_concurrency_panic
        expr: |
          max by (cluster, k8s_namespace_name, kn_service_name, kn_configuration_name, kn_revision_name) (
            burstscale:knative_new_labels:info{metric="concurrency"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_panic_load)
      - record: kn_revision_concurrency_target
        expr: |
          max by (cluster, k8s_namespace_name, kn_service_name, kn_configuration_name, kn_revision_name) (
            burstscale:knative_new_labels:info{metric="concurrency"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_target_per_pod)
      - record: kn_revision_rps_stable_per_second
        expr: |
          max by (cluster, k8s_namespace_name, kn_service_name, kn_configuration_name, kn_revision_name) (
            burstscale:knative_new_labels:info{metric="rps"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_stable_load)
      - record: kn_revision_rps_panic_per_second
        expr: |
          max by (cluster, k8s_namespace_name, kn_service_name, kn_configuration_name, kn_revision_name) (
            burstscale:knative_new_labels:info{metric="rps"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_panic_load)
      - record: kn_revision_rps_target_per_second
        expr: |
          max by (cluster, k8s_namespace_name, kn_service_name, kn_configuration_name, kn_revision_name) (
            burstscale:knative_new_labels:info{metric="rps"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_target_per_pod)

  # Knative before 1.19.
  - name: burstscale-knative-old-names
    rules:
      # 1 for each replica to go by: the fresh ones, or all if none is.
      - record: burstscale:knative_old_labels:info
        expr: |
          label_replace(label_replace(label_replace(label_replace(
            burstscale_revision_info unless on (cluster, namespace, revision, instance)
              (burstscale_stale == 1 and on (cluster, namespace, revision) burstscale_stale == 0),
            "namespace_name", "$1", "namespace", "(.*)"),
            "service_name", "$1", "service", "(.*)"),
            "configuration_name", "$1", "service", "(.*)"),
            "revision_name", "$1", "revision", "(.*)")
      - record: autoscaler_excess_burst_capacity
        expr: |
          min by (cluster, namespace_name, service_name, configuration_name, revision_name) (
            burstscale:knative_old_labels:info
            * on (cluster, namespace, revision, instance) group_left () burstscale_excess_burst_capacity)
      - record: autoscaler_desired_pods
        expr: |
          max by (cluster, namespace_name, service_name, configuration_name, revision_name) (
            burstscale:knative_old_labels:info
            * on (cluster, namespace, revision, instance) group_left () burstscale_recommended_pods)
      - record: autoscaler_requested_pods
        expr: |
          max by (cluster, namespace_name, service_name, configuration_name, revision_name) (
            burstscale:knative_old_labels:info
            * on (cluster, namespace, revision, instance) group_left () burstscale_desired_pods)
      - record: autoscaler_actual_pods
        expr: |
          max by (cluster, namespace_name, service_name, configuration_name, revision_name) (
            burstscale:knative_old_labels:info
            * on (cluster, namespace, revision, instance) group_left () burstscale_ready_pods)
      - record: autoscaler_panic_mode
        expr: |
          max by (cluster, namespace_name, service_name, configuration_name, revision_name) (
            burstscale:knative_old_labels:info
            * on (cluster, namespace, revision, instance) group_left () burstscale_panic_mode)
      - record: autoscaler_stable_request_concurrency
        expr: |
          max by (cluster, namespace_name, service_name, configuration_name, revision_name) (
            burstscale:knative_old_labels:info{metric="concurrency"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_stable_load)
      - record: autoscaler_panic_request_concurrency
        expr: |
          max by (cluster, namespace_name, service_name, configuration_name, revision_name) (
            burstscale:knative_old_labels:info{metric="concurrency"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_panic_load)
      - record: autoscaler_target_concurrency_per_pod
        expr: |
          max by (cluster, namespace_name, service_name, configuration_name, revision_name) (
            burstscale:knative_old_labels:info{metric="concurrency"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_target_per_pod)
      - record: autoscaler_stable_requests_per_second
        expr: |
          max by (cluster, namespace_name, service_name, configuration_name, revision_name) (
            burstscale:knative_old_labels:info{metric="rps"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_stable_load)
      - record: autoscaler_panic_requests_per_second
        expr: |
          max by (cluster, namespace_name, service_name, configuration_name, revision_name) (
            burstscale:knative_old_labels:info{metric="rps"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_panic_load)
      - record: autoscaler_target_requests_per_second
        expr: |
          max by (cluster, namespace_name, service_name, configuration_name, revision_name) (
            burstscale:knative_old_labels:info{metric="rps"}
            * on (cluster, namespace, revision, instance) group_left () burstscale_target_per_pod)
