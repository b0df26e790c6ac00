apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: keelson
spec:
  groups:
    - name: keelson
      rules:
        - alert: KeelsonPassesFailing
          # The window is longer than the longest backoff. `for` is longer than the window, so a single error does not fire.
          expr: sum by (namespace, controller) (increase(controller_runtime_reconcile_errors_total{job="keelson-metrics"}[12m])) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: A {{ $labels.controller }} has kept failing for 30 minutes. Its conditions and events say why.
        - alert: KeelsonObjectStuck
          expr: max by (namespace, controller) (keelson_longest_wait_seconds{job="keelson-metrics"}) > 3600
          labels: {severity: warning}
          annotations:
            summary: A {{ $labels.controller }} has been waiting for over an hour. `plan` lists what each object waits for.
        - alert: KeelsonNoLeader
          # Without a pod there is no series, so a namespace counts if it had a pod during the last day.
          # The last line covers the case that no namespace had one.
          expr: >-
            max by (namespace) (present_over_time(up{job="keelson-metrics"}[1d]))
            unless max by (namespace) (leader_election_master_status{job="keelson-metrics"}) == 1
            or absent_over_time(up{job="keelson-metrics"}[1d])
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica in {{ or $labels.namespace "any namespace" }} is the leader, so no machine can be created or destroyed.
        - alert: KeelsonTemplateUnbuildable
          expr: max by (namespace, controller, object) (keelson_preflight_failing{job="keelson-metrics"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: No machine can be built from {{ $labels.controller }} {{ $labels.object }}. Its conditions and `plan` say why.
