rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a failed transfer fires until a good model serves
    interval: 1m
    input_series:
      - series: htl_watcher_decisions_total{job="htl-agent", instance="web1:19847", model="kv", decision="failed"}
        values: 0x4 1x30
      - series: htl_model_degraded{job="htl-agent", instance="web1:19847", model="kv"}
        values: 1x24 0x10
    alert_rule_test:
      - {eval_time: 10m, alertname: HtlTransferFailed, exp_alerts: []}
      - eval_time: 20m
        alertname: HtlTransferFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "Training a model for kv failed"
              runbook: docs/alerts.md#htltransferfailed
      - {eval_time: 26m, alertname: HtlTransferFailed, exp_alerts: []}

  - name: a failure that the next try mends is quiet
    interval: 1m
    input_series:
      - series: htl_watcher_decisions_total{job="htl-agent", instance="web1:19847", model="kv", decision="failed"}
        values: 0x4 1x30
      - series: htl_model_degraded{job="htl-agent", instance="web1:19847", model="kv"}
        values: 1x8 0x25
    alert_rule_test:
      - {eval_time: 8m, alertname: HtlTransferFailed, exp_alerts: []}
      - {eval_time: 20m, alertname: HtlTransferFailed, exp_alerts: []}

  - name: old failures and rejected candidates are quiet
    interval: 1m
    input_series:
      - series: htl_watcher_decisions_total{job="htl-agent", instance="web1:19847", model="kv", decision="failed"}
        values: 7x30
      - series: htl_watcher_decisions_total{job="htl-agent", instance="web1:19847", model="kv", decision="rejected"}
        values: 0+1x30
      - series: htl_model_degraded{job="htl-agent", instance="web1:19847", model="kv"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 30m, alertname: HtlTransferFailed, exp_alerts: []}

  - name: repeated failures fire even beside a good model
    interval: 1m
    input_series:
      - series: htl_watcher_decisions_total{job="htl-agent", instance="web1:19847", model="kv", decision="failed"}
        values: 0x4 1x4 2x4 3x20
      - series: htl_model_degraded{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0x35
    alert_rule_test:
      - eval_time: 30m
        alertname: HtlTransferFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "Training a model for kv failed"
              runbook: docs/alerts.md#htltransferfailed

  - name: a model is stale once its labels stop
    interval: 1m
    input_series:
      - series: htl_labels_total{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0+60x10 600x50
    alert_rule_test:
      - {eval_time: 35m, alertname: HtlModelStale, exp_alerts: []}
      - eval_time: 55m
        alertname: HtlModelStale
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "No measured latency has checked the model of kv for over 30 minutes"
              runbook: docs/alerts.md#htlmodelstale

  - name: sparse labels and a restart are quiet
    interval: 1m
    input_series:
      - series: htl_labels_total{job="htl-agent", instance="web1:19847", model="kv"}
        values: 5x19 6x19 0x9 1x19 2x19
    alert_rule_test:
      - {eval_time: 45m, alertname: HtlModelStale, exp_alerts: []}
      - {eval_time: 65m, alertname: HtlModelStale, exp_alerts: []}
      - {eval_time: 85m, alertname: HtlModelStale, exp_alerts: []}

  - name: a new service has time to get its first label
    interval: 1m
    input_series:
      - series: htl_labels_total{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0x60
    alert_rule_test:
      - {eval_time: 35m, alertname: HtlModelStale, exp_alerts: []}
      - eval_time: 45m
        alertname: HtlModelStale
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "No measured latency has checked the model of kv for over 30 minutes"
              runbook: docs/alerts.md#htlmodelstale

  - name: a watcher that stops fires
    interval: 1m
    input_series:
      - series: htl_last_poll_timestamp_seconds{job="htl-agent", instance="web1:19847"}
        values: 0+60x30
      - series: htl_watcher_last_run_timestamp_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0+60x5 300x24
    alert_rule_test:
      - {eval_time: 15m, alertname: HtlWatcherDown, exp_alerts: []}
      - eval_time: 25m
        alertname: HtlWatcherDown
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "Nothing is watching the model of kv"
              runbook: docs/alerts.md#htlwatcherdown

  - name: a host whose clock is a day behind is quiet
    interval: 1m
    input_series:
      - series: htl_last_poll_timestamp_seconds{job="htl-agent", instance="web1:19847"}
        values: -86400+60x30
      - series: htl_watcher_last_run_timestamp_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: -86405+60x30
    alert_rule_test:
      - {eval_time: 30m, alertname: HtlWatcherDown, exp_alerts: []}

  - name: a model that cannot be loaded or scored is one alert
    interval: 1m
    input_series:
      - series: htl_model_load_success{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0x20
      - series: htl_prediction_withheld{job="htl-agent", instance="web1:19847", model="kv", reason="inputs_missing"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 10m, alertname: HtlModelNotScoring, exp_alerts: []}
      - eval_time: 20m
        alertname: HtlModelNotScoring
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "The model of kv cannot be loaded or scored"
              runbook: docs/alerts.md#htlmodelnotscoring

  - name: withheld predictions fire, though the reason changes
    interval: 1m
    input_series:
      - series: htl_prediction_withheld{job="htl-agent", instance="web1:19847", model="kv", reason="hosts_silent"}
        values: 1x9 stale
      - series: htl_prediction_withheld{job="htl-agent", instance="web1:19847", model="kv", reason="inputs_missing"}
        values: _x10 1x10
    alert_rule_test:
      - eval_time: 20m
        alertname: HtlModelNotScoring
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "The model of kv cannot be loaded or scored"
              runbook: docs/alerts.md#htlmodelnotscoring

  - name: waiting for the first model is quiet
    interval: 1m
    input_series:
      - series: htl_prediction_withheld{job="htl-agent", instance="web1:19847", model="kv", reason="no_model"}
        values: 1x50
      - series: htl_model_degraded{job="htl-agent", instance="web1:19847", model="kv"}
        values: 1x50
    alert_rule_test:
      - {eval_time: 50m, alertname: HtlModelNotScoring, exp_alerts: []}
      - {eval_time: 50m, alertname: HtlModelDegraded, exp_alerts: []}

  - name: Kafka's outage is not blamed on the model
    interval: 1m
    input_series:
      - series: htl_prediction_withheld{job="htl-agent", instance="web1:19847", model="kv", reason="hosts_silent"}
        values: 1x130
      - series: htl_model_degraded{job="htl-agent", instance="web1:19847", model="kv"}
        values: 1x130
      - series: htl_fleet_connected{job="htl-agent", instance="web1:19847"}
        values: 0x130
    alert_rule_test:
      - {eval_time: 130m, alertname: HtlModelNotScoring, exp_alerts: []}
      - {eval_time: 130m, alertname: HtlModelDegraded, exp_alerts: []}

  - name: a model that stays degraded fires, a long deploy does not
    interval: 1m
    input_series:
      - series: htl_model_degraded{job="htl-agent", instance="web1:19847", model="kv"}
        values: 1x130
    alert_rule_test:
      - {eval_time: 80m, alertname: HtlModelDegraded, exp_alerts: []}
      - eval_time: 125m
        alertname: HtlModelDegraded
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "The prediction for kv has been degraded for two hours"
              runbook: docs/alerts.md#htlmodeldegraded

  - name: the cause takes the place of the degraded alert
    interval: 1m
    input_series:
      - series: htl_model_degraded{job="htl-agent", instance="web1:19847", model="kv"}
        values: 1x130
      - series: htl_last_poll_timestamp_seconds{job="htl-agent", instance="web1:19847"}
        values: 0+60x130
      - series: htl_watcher_last_run_timestamp_seconds{job="htl-agent", instance="web1:19847", model="kv"}
        values: 0x130
    alert_rule_test:
      - {eval_time: 130m, alertname: HtlModelDegraded, exp_alerts: []}
      - eval_time: 130m
        alertname: HtlWatcherDown
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", model: kv}
            exp_annotations:
              summary: "Nothing is watching the model of kv"
              runbook: docs/alerts.md#htlwatcherdown
