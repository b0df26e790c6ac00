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
          expr: >-
            max by (namespace) (leader_election_master_status{job="keelson-metrics"}) == 0
            or max by (namespace) (up{job="keelson-metrics"}) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica in {{ $labels.namespace }} is the leader, so no machine can be created or destroyed.
