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
