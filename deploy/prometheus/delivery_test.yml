rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a growing backlog fires
    interval: 1m
    input_series:
      - series: htl_kafka_backlog_records{job="htl-agent", instance="web1:19847"}
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 12m, alertname: HtlKafkaBacklog, exp_alerts: []}
      - eval_time: 20m
        alertname: HtlKafkaBacklog
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847"}
            exp_annotations:
              summary: "1.2k records on web1:19847 are waiting for Kafka"
              runbook: docs/alerts.md#htlkafkabacklog

  - name: a broker's restart is quiet
    interval: 1m
    input_series:
      - series: htl_kafka_backlog_records{job="htl-agent", instance="web1:19847"}
        values: 0+60x8 0x12
    alert_rule_test:
      - {eval_time: 8m, alertname: HtlKafkaBacklog, exp_alerts: []}
      - {eval_time: 18m, alertname: HtlKafkaBacklog, exp_alerts: []}

  - name: a backlog that drains is quiet
    interval: 1m
    input_series:
      - series: htl_kafka_backlog_records{job="htl-agent", instance="web1:19847"}
        values: 90000-2000x30
    alert_rule_test:
      - {eval_time: 30m, alertname: HtlKafkaBacklog, exp_alerts: []}

  - name: new drops fire, and resolve
    interval: 1m
    input_series:
      - series: htl_kafka_dropped_records_total{job="htl-agent", instance="web1:19847", reason="evicted"}
        values: 0x4 12x30
    alert_rule_test:
      - eval_time: 8m
        alertname: HtlKafkaDrops
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", reason: evicted}
            exp_annotations:
              summary: "Records of web1:19847 will never reach Kafka: evicted"
              runbook: docs/alerts.md#htlkafkadrops
      - {eval_time: 25m, alertname: HtlKafkaDrops, exp_alerts: []}

  - name: old drops and a restart are quiet
    interval: 1m
    input_series:
      - series: htl_kafka_dropped_records_total{job="htl-agent", instance="web1:19847", reason="evicted"}
        values: 12x9 0x10
    alert_rule_test:
      - {eval_time: 8m, alertname: HtlKafkaDrops, exp_alerts: []}
      - {eval_time: 15m, alertname: HtlKafkaDrops, exp_alerts: []}

  - name: a fleet agent that is cut off and behind is one alert
    interval: 1m
    input_series:
      - series: htl_fleet_connected{job="htl-agent", instance="web1:19847"}
        values: 0x15
      - series: htl_fleet_lag_seconds{job="htl-agent", instance="web1:19847"}
        values: 90x15
    alert_rule_test:
      - eval_time: 12m
        alertname: HtlFleetBehind
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847"}
            exp_annotations:
              summary: "web1:19847 is not getting the fleet's rows in time"
              runbook: docs/alerts.md#htlfleetbehind

  - name: lag fires alone
    interval: 1m
    input_series:
      - series: htl_fleet_connected{job="htl-agent", instance="web1:19847"}
        values: 1x15
      - series: htl_fleet_lag_seconds{job="htl-agent", instance="web1:19847"}
        values: 90x15
    alert_rule_test:
      - eval_time: 12m
        alertname: HtlFleetBehind
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847"}
            exp_annotations:
              summary: "web1:19847 is not getting the fleet's rows in time"
              runbook: docs/alerts.md#htlfleetbehind

  - name: catching up is quiet
    interval: 1m
    input_series:
      - series: htl_fleet_connected{job="htl-agent", instance="web1:19847"}
        values: 0x3 1x12
      - series: htl_fleet_lag_seconds{job="htl-agent", instance="web1:19847"}
        values: 200x5 1x10
    alert_rule_test:
      - {eval_time: 5m, alertname: HtlFleetBehind, exp_alerts: []}
      - {eval_time: 12m, alertname: HtlFleetBehind, exp_alerts: []}

  - name: a full disk is one alert
    interval: 1m
    input_series:
      - series: htl_journal_writable{job="htl-agent", instance="web1:19847"}
        values: 0x15
      - series: htl_journal_dropped_records_total{job="htl-agent", instance="web1:19847", reason="disk_full"}
        values: 0+60x15
    alert_rule_test:
      - eval_time: 12m
        alertname: HtlJournalFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847"}
            exp_annotations:
              summary: "The journal of web1:19847 is losing records"
              runbook: docs/alerts.md#htljournalfailing

  - name: one dropped record is quiet
    interval: 1m
    input_series:
      - series: htl_journal_writable{job="htl-agent", instance="web1:19847"}
        values: 1x20
      - series: htl_journal_dropped_records_total{job="htl-agent", instance="web1:19847", reason="disk_full"}
        values: 0 0 1x18
    alert_rule_test:
      - {eval_time: 5m, alertname: HtlJournalFailing, exp_alerts: []}
      - {eval_time: 13m, alertname: HtlJournalFailing, exp_alerts: []}
