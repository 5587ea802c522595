"""What kube-proxy and the cluster's DNS do, for sandboxed pods."""
