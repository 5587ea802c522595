"""NetworkPolicies, between sandboxed pods, DNS and the API server."""

import json

import pytest
from builders import failure, network_policy, pod, thing
from project import FIXTURES, final_notes
from served import served, webhook_on

IMAGE = "example.test/python"
pytestmark = [
    pytest.mark.usefixtures("sandbox"),
    pytest.mark.operator_cluster(images={IMAGE: {"files": {"/unused": FIXTURES / "server.py"}}}),
]
DIALLER = """
import os, socket, sys, time
def works(try_it):
    try:
        return bool(try_it())
    except OSError:
        return False
def answers(host, port):
    connection = socket.create_connection((host, port), 30)
    return port != 9443 or __import__("ssl")._create_unverified_context().wrap_socket(connection)
ways = {
    "api": lambda: answers(os.environ["KUBERNETES_SERVICE_HOST"], 443),
    "dns": lambda: socket.gethostbyname("hook"),
    "endpoint": lambda: answers(sys.argv[2], 6443),
    "pod": lambda: answers(sys.argv[1], 9443),
    "service": lambda: socket.create_connection((os.environ["HOOK_SERVICE_HOST"], 9443), 30),
}
last = None
while True:
    if (now := [name for name, way in ways.items() if works(way)]) != last:
        print("reaches", *(last := now), end=".\\n", flush=True)
    time.sleep(0.3)
"""
IS_FRIEND = {"podSelector": {"matchLabels": {"role": "friend"}}}


def read(operator_cluster, *words):
    return json.loads(operator_cluster.kubectl("get", *words, "-o=json", immediately=True))


def test_each_way_follows_the_policies_and_the_labels(operator_cluster):
    at_once = {"immediately": True}
    operator_cluster.apply([*served(IMAGE), network_policy("in", "hook", ingress=[{"from": [IS_FRIEND]}])])
    operator_cluster.expect_pods("deploy/hook")  # A kubelet's probes get through.
    address = read(operator_cluster, "pods")["items"][0]["status"]["podIP"]
    server = read(operator_cluster, "endpoints/kubernetes")["subsets"][0]["addresses"][0]["ip"]
    operator_cluster.apply(pod("me", image=IMAGE, container={"command": ["python", "-c", DIALLER, address, server]}))

    def expect_ways(ways):
        operator_cluster.expect_log(f"reaches {ways}".strip() + ".", of="pod/me", transient=True)

    expect_ways("api dns endpoint")
    assert operator_cluster.kubectl("logs", "me", **at_once) == "reaches api dns endpoint.\n"
    operator_cluster.patch("pod/me", {"metadata": {"labels": {"role": "friend"}}}, **at_once)
    expect_ways("api dns endpoint pod service")
    # The server's replies still get out, and 443 is only the port of the API server's Service.
    web = {"ports": [{"port": 443}, {"port": "https"}]}
    operator_cluster.apply(network_policy("out", egress=[web]), **at_once)
    expect_ways("pod service")
    dns = {"to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}}]}
    operator_cluster.apply(network_policy("out", egress=[dns]), **at_once)
    expect_ways("dns")
    operator_cluster.apply(network_policy("out", egress=[{"ports": [{"port": 6443}]}]), **at_once)
    expect_ways("api endpoint")
    assert "pod/me is kept by networkpolicy/out from the API server" in final_notes(operator_cluster)


def test_the_api_server_is_no_pod(operator_cluster):
    from_any_pod = network_policy("in", "hook", ingress=[{"from": [{"namespaceSelector": {}}]}])
    operator_cluster.apply([*served(IMAGE), from_any_pod, webhook_on("configmaps")])
    operator_cluster.expect_pods("deploy/hook")
    error = failure(operator_cluster.apply, thing("ConfigMap", "good"), timeout=1)
    assert (error.cause, "the API server is shut out by networkpolicy/in" in str(error)) == ("Rejected", True)
    operator_cluster.apply(network_policy("webhook", "hook", ingress=[{"ports": [{"port": "https"}]}]))
    operator_cluster.apply(thing("ConfigMap", "good"))
    name = read(operator_cluster, "pods")["items"][0]["metadata"]["name"]
    for target in (f"pods/https:{name}:9443", "services/https:hook:9443"):
        answer = operator_cluster.kubectl("get", f"--raw=/api/v1/namespaces/default/{target}/proxy/", immediately=True)
        assert json.loads(answer) == {"pod": name}
