# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'octavia_ovn_problems{code="not-in-southbound"}', values: 0x40 2x10}
      - {series: 'octavia_ovn_problems{code="no-member"}', values: 50x50}
      - {series: 'octavia_ovn_problems{code="security-group"}', values: 3x40 23x10}
      - {series: 'octavia_ovn_members{operating_status="ERROR"}', values: 20x40 60x10}
      - {series: 'octavia_ovn_members{operating_status="ONLINE"}', values: 100x40 60x10}
    alert_rule_test:
      - {eval_time: 40m, alertname: OctaviaOvnTrafficAtRisk}
      - {eval_time: 40m, alertname: OctaviaOvnProblemsRising}
      - {eval_time: 40m, alertname: OctaviaOvnManyMembersFailing}
      - eval_time: 50m
        alertname: OctaviaOvnTrafficAtRisk
        exp_alerts:
          - exp_labels: {severity: critical, code: not-in-southbound}
            exp_annotations:
              summary: 2 load balancers have the problem not-in-southbound. Run octavia-ovn-agent list --problems.
      - eval_time: 50m
        alertname: OctaviaOvnProblemsRising
        exp_alerts:
          - exp_labels: {severity: warning, code: security-group}
            exp_annotations:
              summary: 20 more load balancers have the problem security-group than half an hour ago.
      - eval_time: 50m
        alertname: OctaviaOvnManyMembersFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over a quarter of all members have failed. Look for a cause that they share, such as a host or a network.
  - interval: 1m
    input_series:
      - {series: 'octavia_ovn_meter_reporting{host="east"}', values: 1x10 0x10}
      - {series: 'octavia_ovn_meter_reporting{host="west"}', values: 1x20}
      - {series: 'octavia_ovn_meter_overruns_total{host="west"}', values: 4x10 5x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: OctaviaOvnMeterSilent}
      - {eval_time: 10m, alertname: OctaviaOvnMeterOverrun}
      - eval_time: 20m
        alertname: OctaviaOvnMeterSilent
        exp_alerts:
          - exp_labels: {severity: warning, host: east}
            exp_annotations:
              summary: The meter on east does not report, so the statistics may miss traffic there.
      - eval_time: 20m
        alertname: OctaviaOvnMeterOverrun
        exp_alerts:
          - exp_labels: {severity: warning, host: west}
            exp_annotations:
              summary: The meter on west has lost events, so the statistics miss short connections there.
  - interval: 1m
    input_series:
      - {series: 'octavia_ovn_provisioning_errors{kind="pool"}', values: 0x10 2x10}
      - {series: 'octavia_ovn_service_usable{instance="api1", service="neutron"}', values: 1x10 0x10}
    alert_rule_test:
      - {eval_time: 12m, alertname: OctaviaOvnProvisioningErrors}
      - {eval_time: 12m, alertname: OctaviaOvnServiceUnusable}
      - eval_time: 20m
        alertname: OctaviaOvnProvisioningErrors
        exp_alerts:
          - exp_labels: {severity: warning, kind: pool}
            exp_annotations:
              summary: 2 objects of the kind pool are in provisioning ERROR. The leader's log names them.
      - eval_time: 20m
        alertname: OctaviaOvnServiceUnusable
        exp_alerts:
          - exp_labels: {severity: warning, instance: api1, service: neutron}
            exp_annotations:
              summary: The agent on api1 cannot use neutron. Run octavia-ovn-agent status there.
