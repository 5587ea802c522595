"""The addresses that pods on simulated nodes have, and those at which they find the cluster's own services."""

import ipaddress

# Endpoints refuse loopback addresses. This range is reserved for benchmarks, and routed nowhere.
POD_NETWORK = ipaddress.ip_network("198.18.0.0/15")
GATEWAY = "198.19.255.254"  # No pod has this address. DNS and the API server answer at it.
API_PORT = 6443  # as with kubeadm and OpenShift
API_SERVER_SERVICE = ("default", "kubernetes")  # its namespace and name, which its endpoints share
