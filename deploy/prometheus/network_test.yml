rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: lasting loss fires after the hold, and resolves
    interval: 1m
    input_series:
      - series: htl_peer_network_fault{job="htl-agent", instance="web1:19847", network="10.1.0.0/24", diagnosis="loss", scope="peer"}
        values: 1x10 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: HtlPathFault, exp_alerts: []}
      - eval_time: 6m
        alertname: HtlPathFault
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", network: 10.1.0.0/24, diagnosis: loss}
            exp_annotations:
              summary: "web1:19847 sees loss towards 10.1.0.0/24"
              runbook: docs/alerts.md#htlpathfault
      - {eval_time: 6m, alertname: HtlHostLinkFault, exp_alerts: []}
      - {eval_time: 13m, alertname: HtlPathFault, exp_alerts: []}

  - name: a fault that spreads from one peer to its network stays one alert
    interval: 1m
    input_series:
      - series: htl_peer_network_fault{job="htl-agent", instance="web1:19847", network="10.1.0.0/24", diagnosis="loss", scope="peer"}
        values: 1x3 stale
      - series: htl_peer_network_fault{job="htl-agent", instance="web1:19847", network="10.1.0.0/24", diagnosis="loss", scope="network"}
        values: _x4 1x10
    alert_rule_test:
      - eval_time: 6m
        alertname: HtlPathFault
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", network: 10.1.0.0/24, diagnosis: loss}
            exp_annotations:
              summary: "web1:19847 sees loss towards 10.1.0.0/24"
              runbook: docs/alerts.md#htlpathfault

  - name: short faults do not add up
    interval: 1m
    input_series:
      - series: htl_peer_network_fault{job="htl-agent", instance="web1:19847", network="10.1.0.0/24", diagnosis="loss", scope="peer"}
        values: 1x2 stale _x3 1x2 stale
      - series: htl_peer_network_fault{job="htl-agent", instance="web1:19847", network="10.1.0.0/24", diagnosis="loss", scope="everything"}
        values: _x14 1x2 stale
    alert_rule_test:
      - {eval_time: 3m, alertname: HtlPathFault, exp_alerts: []}
      - {eval_time: 6m, alertname: HtlPathFault, exp_alerts: []}
      - {eval_time: 9m, alertname: HtlPathFault, exp_alerts: []}
      - {eval_time: 17m, alertname: HtlHostLinkFault, exp_alerts: []}
      - {eval_time: 19m, alertname: HtlHostLinkFault, exp_alerts: []}

  - name: a bad link of the host is one alert, whatever the number of networks
    interval: 1m
    input_series:
      - series: htl_peer_network_fault{job="htl-agent", instance="web1:19847", network="10.1.0.0/24", diagnosis="loss", scope="everything"}
        values: 1x10
      - series: htl_peer_network_fault{job="htl-agent", instance="web1:19847", network="10.2.0.0/24", diagnosis="loss", scope="everything"}
        values: 1x10
      - series: htl_peer_network_fault{job="htl-agent", instance="web1:19847", network="10.3.0.0/24", diagnosis="loss", scope="network"}
        values: 1x10
    alert_rule_test:
      - eval_time: 6m
        alertname: HtlHostLinkFault
        exp_alerts:
          - exp_labels: {severity: critical, job: htl-agent, instance: "web1:19847", diagnosis: loss}
            exp_annotations:
              summary: "web1:19847 sees loss towards nearly every network"
              runbook: docs/alerts.md#htlhostlinkfault
      - {eval_time: 6m, alertname: HtlPathFault, exp_alerts: []}

  - name: corruption is one alert, though the receiver and two fleet agents see it
    interval: 1m
    input_series:
      - series: htl_corrupt_flows{job="htl-agent", instance="fleet1:19847", sender="db1", receiver="web1"}
        values: 2x20
      - series: htl_corrupt_flows{job="htl-agent", instance="fleet2:19847", sender="db1", receiver="web1"}
        values: 2x20
      - series: htl_tcp_checksum_errors_total{job="htl-agent", instance="web1:19847"}
        values: 0+500x20
    alert_rule_test:
      - eval_time: 15m
        alertname: HtlCorruptFlows
        exp_alerts:
          - exp_labels: {severity: critical, sender: db1, receiver: web1}
            exp_annotations:
              summary: "Packets from db1 reach web1 damaged"
              runbook: docs/alerts.md#htlcorruptflows
      - {eval_time: 15m, alertname: HtlDamagedPackets, exp_alerts: []}

  - name: a moment of corruption is not
    interval: 1m
    input_series:
      - series: htl_corrupt_flows{job="htl-agent", instance="fleet1:19847", sender="db1", receiver="web1"}
        values: 1x1 stale
    alert_rule_test:
      - {eval_time: 2m, alertname: HtlCorruptFlows, exp_alerts: []}
      - {eval_time: 6m, alertname: HtlCorruptFlows, exp_alerts: []}

  - name: lasting CRC and checksum errors are one alert
    interval: 1m
    input_series:
      - series: htl_interface_crc_errors_total{job="htl-agent", instance="web1:19847", interface="eth0"}
        values: 0+20x20
      - series: htl_tcp_checksum_errors_total{job="htl-agent", instance="web1:19847"}
        values: 0+500x20
    alert_rule_test:
      - eval_time: 15m
        alertname: HtlDamagedPackets
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", receiver: web1}
            exp_annotations:
              summary: "web1:19847 keeps receiving damaged packets"
              runbook: docs/alerts.md#htldamagedpackets

  - name: checksum errors fire alone
    interval: 1m
    input_series:
      - series: htl_tcp_checksum_errors_total{job="htl-agent", instance="web1:19847"}
        values: 0+500x20
    alert_rule_test:
      - eval_time: 15m
        alertname: HtlDamagedPackets
        exp_alerts:
          - exp_labels: {severity: warning, job: htl-agent, instance: "web1:19847", receiver: web1}
            exp_annotations:
              summary: "web1:19847 keeps receiving damaged packets"
              runbook: docs/alerts.md#htldamagedpackets

  - name: a trickle, a burst and a reset of damaged packets are quiet
    interval: 1m
    input_series:
      - series: htl_tcp_checksum_errors_total{job="htl-agent", instance="web1:19847"}
        values: 9000+10x20
      - series: htl_interface_crc_errors_total{job="htl-agent", instance="web1:19847", interface="eth0"}
        values: 0 0 5000x10 0x10
    alert_rule_test:
      - {eval_time: 6m, alertname: HtlDamagedPackets, exp_alerts: []}
      - {eval_time: 13m, alertname: HtlDamagedPackets, exp_alerts: []}
      - {eval_time: 20m, alertname: HtlDamagedPackets, exp_alerts: []}
