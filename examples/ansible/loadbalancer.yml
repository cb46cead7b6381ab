# A TCP load balancer with a health monitor. Credentials come from the OS_* variables.
#
#   ansible-playbook loadbalancer.yml -e '{"subnet_id": "SUBNET", "members": ["10.1.0.21", "10.1.0.22"]}'
#   ansible-playbook loadbalancer.yml -e state=absent

- name: Manage a load balancer of the OVN provider
  hosts: localhost
  gather_facts: false
  vars:
    state: present
    probe_interval: 5
    # Members that were once in `members`. Ansible keeps no state from which it could tell.
    retired_members: []

  tasks:
    - name: Create or update it
      when: state == "present"
      block:
        # The module openstack.cloud.loadbalancer cannot name a provider.
        - name: Load balancer
          openstack.cloud.resource:
            service: load_balancer
            type: load_balancer
            attributes:
              name: web
              provider: ovn
              vip_subnet_id: "{{ subnet_id }}"

        - name: Wait until it is ready
          openstack.cloud.resources:
            service: load_balancer
            type: load_balancer
            parameters:
              name: web
          register: found
          until: found.resources[0].provisioning_status == "ACTIVE"
          retries: 60
          delay: 1

        - name: Listener
          openstack.cloud.lb_listener:
            name: web
            load_balancer: web
            protocol: TCP
            protocol_port: 80

        - name: Pool
          openstack.cloud.lb_pool:
            name: web
            listener: web
            protocol: TCP
            lb_algorithm: SOURCE_IP_PORT # The module's default, ROUND_ROBIN, is refused.

        - name: Members
          openstack.cloud.lb_member:
            name: "{{ item }}"
            pool: web
            subnet_id: "{{ subnet_id }}"
            address: "{{ item }}"
            protocol_port: 80
          loop: "{{ members }}"

        - name: Retired members
          openstack.cloud.lb_member:
            name: "{{ item }}"
            pool: web
            state: absent
          loop: "{{ retired_members }}"

        - name: Health monitor
          openstack.cloud.lb_health_monitor:
            name: web
            pool: web
            type: TCP
            delay: "{{ probe_interval }}"
            health_monitor_timeout: 3
            max_retries: 2

    - name: Delete it, with all that it holds
      when: state == "absent"
      openstack.cloud.loadbalancer:
        name: web
        state: absent
