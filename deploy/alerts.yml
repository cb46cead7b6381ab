# Example Prometheus rules for one cloud. They assume that every agent is scraped by a job named octavia-ovn-agent.
groups:
  - name: octavia-ovn-agent
    rules:
      - alert: OctaviaOvnAgentDown
        expr: up{job="octavia-ovn-agent"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Load balancer calls fail on {{ $labels.instance }}. Run octavia-ovn-agent check there.
      - alert: OctaviaOvnNoLeader
        expr: sum(octavia_ovn_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No agent follows routers, floating IPs and health checks.
      - alert: OctaviaOvnDisconnected
        expr: octavia_ovn_connected == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot follow the {{ $labels.database }} database."
      - alert: OctaviaOvnServiceUnusable
        expr: octavia_ovn_service_usable == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot use {{ $labels.service }}. Run octavia-ovn-agent status there."
      - alert: OctaviaOvnRecoveryOff
        expr: octavia_ovn_leader == 1 and octavia_ovn_recovery_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The leader cannot use Octavia's API, so it cannot finish lost requests.
      - alert: OctaviaOvnLoadBalancerStuck
        expr: octavia_ovn_pending_oldest_seconds > 180
        labels: {severity: warning}
        annotations:
          summary: A load balancer stays pending. octavia-ovn-agent status on {{ $labels.instance }} names it.
      - alert: OctaviaOvnQueueSlow
        expr: octavia_ovn_queue_oldest_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Work has been waiting for minutes on {{ $labels.instance }}.
      - alert: OctaviaOvnNoProber
        expr: max(octavia_ovn_prober_subnets) > 0 and max(octavia_ovn_probers) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No octavia-ovn-prober runs, so the monitors that need it take no member out and bring none back.
      - alert: OctaviaOvnProberWithoutPort
        expr: max(octavia_ovn_prober_subnets_without_port) > 0 and max(octavia_ovn_probers) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The prober has no port on {{ $value }} subnets. The leader's log says why."
      - alert: OctaviaOvnMeterSilent
        expr: max by (host) (octavia_ovn_meter_reporting) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The meter on {{ $labels.host }} does not report, so the statistics may miss traffic there."
      - alert: OctaviaOvnMeterOverrun
        expr: max by (host) (increase(octavia_ovn_meter_overruns_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The meter on {{ $labels.host }} has lost events, so the statistics miss short connections there."
      - alert: OctaviaOvnRequestsFailing
        expr: increase(octavia_ovn_requests_total{result=~"failed|given_up"}[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} keeps ending as {{ $labels.result }} on {{ $labels.instance }}."
      - alert: OctaviaOvnProvisioningErrors
        expr: max by (kind) (octavia_ovn_provisioning_errors) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects of the kind {{ $labels.kind }} are in provisioning ERROR. The leader's log names them."
      - alert: OctaviaOvnConstantRepairs
        expr: increase(octavia_ovn_repairs_total[30m]) > 20
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Something else keeps editing load balancer rows.
      - alert: OctaviaOvnTrafficAtRisk
        expr: max by (code) (octavia_ovn_problems{code=~"not-in-southbound|chassis-down|differs-from-octavia"}) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} load balancers have the problem {{ $labels.code }}. Run octavia-ovn-agent list --problems."
      # Tenants cause most other problems themselves, so only a rise tells of the cloud.
      - alert: OctaviaOvnProblemsRising
        expr: max by (code) (octavia_ovn_problems) - max by (code) (octavia_ovn_problems offset 30m) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} more load balancers have the problem {{ $labels.code }} than half an hour ago."
      - alert: OctaviaOvnManyMembersFailing
        expr: >-
          sum(octavia_ovn_members{operating_status="ERROR"}) > 10
          and sum(octavia_ovn_members{operating_status="ERROR"}) > 0.25 * sum(octavia_ovn_members)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of all members have failed. Look for a cause that they share, such as a host or a network.
