# A TCP load balancer with a health monitor. Credentials come from the OS_* variables.
#
#   tofu init
#   tofu apply -var subnet_id=SUBNET -var 'members=["10.1.0.21", "10.1.0.22"]'

terraform {
  required_providers {
    openstack = {
      source = "terraform-provider-openstack/openstack"
    }
  }
}

variable "subnet_id" {
  description = "The subnet of the VIP and the members"
  type        = string
}

variable "members" {
  description = "The members' addresses"
  type        = set(string)
}

variable "probe_interval" {
  description = "Seconds between two probes of a member"
  type        = number
  default     = 5
}

resource "openstack_lb_loadbalancer_v2" "web" {
  name                  = "web"
  vip_subnet_id         = var.subnet_id
  loadbalancer_provider = "ovn"
}

resource "openstack_lb_listener_v2" "web" {
  name            = "web"
  loadbalancer_id = openstack_lb_loadbalancer_v2.web.id
  protocol        = "TCP"
  protocol_port   = 80
}

resource "openstack_lb_pool_v2" "web" {
  name        = "web"
  listener_id = openstack_lb_listener_v2.web.id
  protocol    = "TCP"
  lb_method   = "SOURCE_IP_PORT"
}

resource "openstack_lb_member_v2" "web" {
  for_each      = var.members
  pool_id       = openstack_lb_pool_v2.web.id
  subnet_id     = var.subnet_id
  address       = each.value
  protocol_port = 80
}

resource "openstack_lb_monitor_v2" "web" {
  name        = "web"
  pool_id     = openstack_lb_pool_v2.web.id
  type        = "TCP"
  delay       = var.probe_interval
  timeout     = 3
  max_retries = 2
}

output "vip_address" {
  value = openstack_lb_loadbalancer_v2.web.vip_address
}
