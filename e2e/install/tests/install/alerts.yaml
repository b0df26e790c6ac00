# Cases for `promtool test rules`. A check without `exp_alerts` expects that the alert does not fire.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: passes that keep failing, and a single error
    interval: 1m
    input_series:
      - {series: 'controller_runtime_reconcile_errors_total{job="keelson-metrics", namespace="a", controller="Failing"}', values: 0+1x60}
      - {series: 'controller_runtime_reconcile_errors_total{job="keelson-metrics", namespace="a", controller="Once"}', values: 0x25 1x35}
      - {series: 'controller_runtime_reconcile_errors_total{job="other", namespace="a", controller="Foreign"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: KeelsonPassesFailing, eval_time: 25m}
      - alertname: KeelsonPassesFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, controller: Failing}
            exp_annotations: {summary: A Failing has kept failing for 30 minutes. Its conditions and events say why.}

  - name: a wait that passes an hour
    interval: 1m
    input_series:
      - {series: 'keelson_longest_wait_seconds{job="keelson-metrics", namespace="a", controller="Machine"}', values: 3000+60x20}
    alert_rule_test:
      - {alertname: KeelsonObjectStuck, eval_time: 10m}
      - alertname: KeelsonObjectStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, controller: Machine}
            exp_annotations: {summary: A Machine has been waiting for over an hour. `plan` lists what each object waits for.}

  - name: a leader with a dead standby, a short handover, only a standby, a failing scrape, and a pod that is gone
    interval: 1m
    input_series:
      - {series: 'up{job="keelson-metrics", namespace="led", pod="1"}', values: 1x30}
      - {series: 'up{job="keelson-metrics", namespace="led", pod="2"}', values: 0x30}
      - {series: 'leader_election_master_status{job="keelson-metrics", namespace="led", pod="1"}', values: 1x16 0x2 1x10}
      - {series: 'up{job="keelson-metrics", namespace="standby"}', values: 1x30}
      - {series: 'leader_election_master_status{job="keelson-metrics", namespace="standby"}', values: 1x9 0x20}
      - {series: 'up{job="keelson-metrics", namespace="down"}', values: 1x9 0x20}
      - {series: 'leader_election_master_status{job="keelson-metrics", namespace="down"}', values: 1x9 stale}
      - {series: 'up{job="keelson-metrics", namespace="gone"}', values: 1x9 stale}
      - {series: 'leader_election_master_status{job="keelson-metrics", namespace="gone"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: KeelsonNoLeader, eval_time: 14m}
      - alertname: KeelsonNoLeader
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: standby}
            exp_annotations: {summary: 'No replica in standby is the leader, so no machine can be created or destroyed.'}
          - exp_labels: {severity: critical, namespace: down}
            exp_annotations: {summary: 'No replica in down is the leader, so no machine can be created or destroyed.'}
          - exp_labels: {severity: critical, namespace: gone}
            exp_annotations: {summary: 'No replica in gone is the leader, so no machine can be created or destroyed.'}

  - name: there has never been a pod
    interval: 1m
    input_series:
      - {series: 'up{job="other", namespace="a"}', values: 1x10}
    alert_rule_test:
      - alertname: KeelsonNoLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: keelson-metrics}
            exp_annotations: {summary: 'No replica in any namespace is the leader, so no machine can be created or destroyed.'}

  - name: a template that stays broken, and one that is repaired
    interval: 1m
    input_series:
      - {series: 'keelson_preflight_failing{job="keelson-metrics", namespace="a", controller="Template", object="b/broken"}', values: 1x20}
      - {series: 'keelson_preflight_failing{job="keelson-metrics", namespace="a", controller="Template", object="b/repaired"}', values: 1x12 stale}
    alert_rule_test:
      - {alertname: KeelsonTemplateUnbuildable, eval_time: 14m}
      - alertname: KeelsonTemplateUnbuildable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, controller: Template, object: b/broken}
            exp_annotations: {summary: No machine can be built from Template b/broken. Its conditions and `plan` say why.}
