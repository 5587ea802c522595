"""A DNS domain, a feature gate and an API have the same effect on both backends."""

import pytest
from builders import thing
from parity import BUILD, IMAGE, running

POLICIES = "admissionregistration.k8s.io/v1beta1"


@pytest.mark.slow
@pytest.mark.operator_cluster(
    images={IMAGE: {"build": BUILD, "files": {"/unused": BUILD}}},
    namespace="parity",
    nodes=[{"name": "only", "role": "control-plane", "taints": []}],
    dns_domain="corp.example.test",
    feature_gates={"MutatingAdmissionPolicy": True},
    apis=[POLICIES],
)
def test_another_domain_a_gate_and_an_api(sandbox, operator_cluster):
    mutation = {"patchType": "ApplyConfiguration"}
    mutation["applyConfiguration"] = {"expression": 'Object{data: {"added": "yes"}}'}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
    policy = {"reinvocationPolicy": "Never", "matchConstraints": {"resourceRules": [rule]}, "mutations": [mutation]}
    binding = {"policyName": "p", "matchResources": {"objectSelector": {"matchLabels": {"mutate": "yes"}}}}
    operator_cluster.apply(thing("MutatingAdmissionPolicy", "p", POLICIES, spec=policy))
    operator_cluster.apply(thing("MutatingAdmissionPolicyBinding", "p", POLICIES, spec=binding))
    code = """
import os, socket, ssl
print(next(line for line in open("/etc/resolv.conf") if line.startswith("search")).split()[1:4])
tls = ssl.create_default_context(cafile="/var/run/secrets/kubernetes.io/serviceaccount/ca.crt")
server = socket.create_connection((os.environ["KUBERNETES_SERVICE_HOST"], 443))
tls.wrap_socket(server, server_hostname="kubernetes.default.svc.corp.example.test")
"""
    operator_cluster.apply(running("a", code, restartPolicy="Never"))
    operator_cluster.expect_pods("pod/a", state="Succeeded")
    operator_cluster.expect_log(str([f"{start}corp.example.test" for start in ("parity.svc.", "svc.", "")]), of="pod/a")
    operator_cluster.apply(thing("ConfigMap", "c", metadata={"labels": {"mutate": "yes"}}))
    operator_cluster.expect_object("configmap/c", {"data": {"added": "yes"}})
    port = {"ports": [{"name": "https", "port": 6443}]}
    operator_cluster.expect_object("endpoints/kubernetes", {"subsets": [port]}, namespace="default")
    operator_cluster.expect_object("endpointslice/kubernetes", port, namespace="default")
