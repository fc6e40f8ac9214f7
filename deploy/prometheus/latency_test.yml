rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a prediction over its objective fires without labels, and resolves
    interval: 1m
    input_series:
      - series: model:htl_latency_objective:seconds{model="kv"}
        values: 0.1x90
      - series: htl_predicted_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.25x10 0.05x80
      - series: htl_model_degraded{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0x90
    alert_rule_test:
      - {eval_time: 4m, alertname: HtlLatencyOverObjective, exp_alerts: []}
      - eval_time: 6m
        alertname: HtlLatencyOverObjective
        exp_alerts:
          - exp_labels: {severity: critical, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "The latency of kv is 250ms, over its objective"
              runbook: docs/alerts.md#htllatencyoverobjective
      - {eval_time: 14m, alertname: HtlLatencyOverObjective, exp_alerts: []}
      - {eval_time: 70m, alertname: HtlLatencyObjectiveMissing, exp_alerts: []}

  - name: each model has its own objective
    interval: 1m
    input_series:
      - series: model:htl_latency_objective:seconds{model="kv"}
        values: 0.1x90
      - series: model:htl_latency_objective:seconds{model="batch"}
        values: 2x10
      - series: htl_predicted_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.25x10
      - series: htl_predicted_latency_seconds{job="htl-agent", instance="web1:19847", model="batch"}
        values: 1.5x10
    alert_rule_test:
      - eval_time: 6m
        alertname: HtlLatencyOverObjective
        exp_alerts:
          - exp_labels: {severity: critical, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "The latency of kv is 250ms, over its objective"
              runbook: docs/alerts.md#htllatencyoverobjective

  - name: a spike is quiet
    interval: 1m
    input_series:
      - series: model:htl_latency_objective:seconds{model="kv"}
        values: 0.1x90
      - series: htl_predicted_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.05x4 3x2 0.05x10
    alert_rule_test:
      - {eval_time: 7m, alertname: HtlLatencyOverObjective, exp_alerts: []}
      - {eval_time: 11m, alertname: HtlLatencyOverObjective, exp_alerts: []}

  - name: good measurements overrule the prediction
    interval: 1m
    input_series:
      - series: model:htl_latency_objective:seconds{model="kv"}
        values: 0.1x90
      - series: htl_predicted_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.25x10
      - series: htl_measured_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.05x10
    alert_rule_test:
      - {eval_time: 10m, alertname: HtlLatencyOverObjective, exp_alerts: []}

  - name: a degraded model does not page alone
    interval: 1m
    input_series:
      - series: model:htl_latency_objective:seconds{model="kv"}
        values: 0.1x90
      - series: htl_predicted_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.25x10
      - series: htl_model_degraded{job="htl-agent", instance="web1:19847", model="kv"}
        values: 1x10
    alert_rule_test:
      - {eval_time: 10m, alertname: HtlLatencyOverObjective, exp_alerts: []}

  - name: a degraded model pages when measurements agree
    interval: 1m
    input_series:
      - series: model:htl_latency_objective:seconds{model="kv"}
        values: 0.1x90
      - series: htl_predicted_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.25x10
      - series: htl_model_degraded{job="htl-agent", instance="web1:19847", model="kv"}
        values: 1x10
      - series: htl_measured_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.3x10
    alert_rule_test:
      - eval_time: 10m
        alertname: HtlLatencyOverObjective
        exp_alerts:
          - exp_labels: {severity: critical, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "The latency of kv is 300ms, over its objective"
              runbook: docs/alerts.md#htllatencyoverobjective

  - name: a measured breach pages once, whatever the model predicts
    interval: 1m
    input_series:
      - series: model:htl_latency_objective:seconds{model="kv"}
        values: 0.1x90
      - series: htl_predicted_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.05x20
      - series: htl_measured_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.05x4 0.25x15
    alert_rule_test:
      - eval_time: 9m
        alertname: HtlLatencyOverObjective
        exp_alerts:
          - exp_labels: {severity: critical, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "The latency of kv is 250ms, over its objective"
              runbook: docs/alerts.md#htllatencyoverobjective

  - name: the objective in the agent's config wins
    interval: 1m
    input_series:
      - series: model:htl_latency_objective:seconds{model="kv"}
        values: 0.1x90
      - series: htl_latency_objective_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.5x20
      - series: htl_measured_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0.25x20
    alert_rule_test:
      - {eval_time: 10m, alertname: HtlLatencyOverObjective, exp_alerts: []}

  - name: a service that is down pages for that alone
    interval: 1m
    input_series:
      - series: model:htl_latency_objective:seconds{model="kv"}
        values: 0.1x90
      - series: htl_measured_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 5x20
      - series: htl_finding{job="htl-agent", instance="web1:19847", cause="service_down", severity="critical", subject="kv"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 10m, alertname: HtlLatencyOverObjective, exp_alerts: []}

  - name: a model without an objective is pointed out, and never pages
    interval: 1m
    input_series:
      - series: htl_predicted_latency_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 9x70
    alert_rule_test:
      - {eval_time: 70m, alertname: HtlLatencyOverObjective, exp_alerts: []}
      - eval_time: 70m
        alertname: HtlLatencyObjectiveMissing
        exp_alerts:
          - exp_labels: {severity: info, model: kv}
            exp_annotations:
              summary: "kv has no latency objective, so it can never page"
              runbook: docs/alerts.md#htllatencyobjectivemissing

  - name: unexplained latency fires while labels keep coming
    interval: 1m
    input_series:
      - series: htl_slower_than_hosts_explain{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0x9 1x10
      - series: htl_labels_total{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 13m, alertname: HtlLatencyUnexplained, exp_alerts: []}
      - eval_time: 18m
        alertname: HtlLatencyUnexplained
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "Clients of kv are slower than its hosts explain"
              runbook: docs/alerts.md#htllatencyunexplained

  - name: a few labels are too little to go on
    interval: 1m
    input_series:
      - series: htl_slower_than_hosts_explain{job="htl-agent", instance="web1:19847", model="kv"}
        values: 1x20
      - series: htl_labels_total{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0+1x20
    alert_rule_test:
      - {eval_time: 20m, alertname: HtlLatencyUnexplained, exp_alerts: []}

  - name: a short unexplained spell is quiet
    interval: 1m
    input_series:
      - series: htl_slower_than_hosts_explain{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0x9 1x2 0x10
      - series: htl_labels_total{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0+60x23
    alert_rule_test:
      - {eval_time: 13m, alertname: HtlLatencyUnexplained, exp_alerts: []}
      - {eval_time: 16m, alertname: HtlLatencyUnexplained, exp_alerts: []}
