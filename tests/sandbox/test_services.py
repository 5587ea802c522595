"""The API server and other pods reach sandboxed pods through their Services."""

import json

import pytest
from builders import failure, pod, thing, widget, widget_crd
from project import FIXTURES, notes_of
from served import client_config, served, webhook_on

IMAGE = "example.test/python"
pytestmark = [
    pytest.mark.usefixtures("sandbox"),
    pytest.mark.operator_cluster(images={IMAGE: {"files": {"/unused": FIXTURES / "server.py"}}}),
]
CLIENT = """
import json, os, socket, ssl, urllib.request
def get(host, port, path="/", **headers):
    request = urllib.request.Request(f"https://{host}:{port}{path}", headers=headers)
    return json.load(urllib.request.urlopen(request, context=tls))
account = "/var/run/secrets/kubernetes.io/serviceaccount"
tls = ssl.create_default_context(cafile=f"{account}/ca.crt")
token = {"Authorization": "Bearer " + open(f"{account}/token").read()}
hosts = ["kubernetes.default.svc", os.environ["KUBERNETES_SERVICE_HOST"]]
servers = [get(host, 443, "/version", **token)["major"] for host in hosts]
tls = ssl._create_unverified_context()
hosts = ["hook", "hook.default.svc.cluster.local", os.environ["HOOK_SERVICE_HOST"]] * 10
each = socket.gethostbyname_ex("each")[2]
try:
    stranger = socket.gethostbyname("example.test")
except OSError:
    stranger = None
print(json.dumps([servers, *(sorted({get(host, 9443)["pod"] for host in group}) for group in (hosts, each)), stranger]))
"""


def test_pods_reach_each_other_and_the_server_by_name_and_by_address(operator_cluster):
    headless = thing("Service", "each", spec={"clusterIP": "None", "selector": {"app": "hook"}})
    *_, service, _ = objects = served(IMAGE, replicas=2)
    decoy = {"name": "udp", "protocol": "UDP", "port": 9443, "targetPort": 1}
    service["spec"]["ports"] = [decoy, service["spec"]["ports"][0] | {"name": "tcp"}]
    operator_cluster.apply([*objects, headless])
    operator_cluster.expect_pods("deploy/hook")
    operator_cluster.apply(
        pod("client", image=IMAGE, container={"command": ["python", "-c", CLIENT]}, restartPolicy="Never")
    )
    operator_cluster.expect_pods("pod/client", state="Succeeded")
    names = sorted(
        operator_cluster.kubectl("get", "pods", "-l=app=hook", "-o=jsonpath={.items[*].metadata.name}").split()
    )
    assert json.loads(operator_cluster.kubectl("logs", "client")) == [["1", "1"], names, names, None]


def test_a_conversion_webhook_and_an_aggregated_api(operator_cluster):
    crd = widget_crd()
    crd["spec"]["versions"].append(crd["spec"]["versions"][0] | {"name": "v1beta1", "storage": False})
    crd["spec"]["conversion"] = {
        "strategy": "Webhook",
        "webhook": {"clientConfig": client_config(), "conversionReviewVersions": ["v1"]},
    }
    spec = {"group": "extra.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, **client_config()}
    operator_cluster.apply(
        [*served(IMAGE), crd, thing("APIService", "v1.extra.test", "apiregistration.k8s.io/v1", spec=spec)]
    )
    operator_cluster.apply(widget("w") | {"apiVersion": "example.test/v1beta1"})
    operator_cluster.expect_object("widget/w", {"convertedTo": "example.test/v1"})
    operator_cluster.expect_object(
        "apiservice/v1.extra.test", {"status": {"conditions": [{"type": "Available", "status": "True"}]}}
    )
    assert json.loads(operator_cluster.kubectl("get", "--raw=/apis/extra.test/v1"))["for"] == "opregress-admin"
    assert "not exercised" not in notes_of(operator_cluster)


def test_a_service_that_selects_nothing_fails_as_on_a_cluster(operator_cluster):
    objects = served(IMAGE)
    objects[2]["spec"]["selector"] = {"app": "hock"}
    operator_cluster.apply([*objects, webhook_on("configmaps")])
    error = failure(operator_cluster.apply, thing("ConfigMap", "good"), timeout=1)
    assert (error.cause, 'no endpoints available for service "hook"' in str(error)) == ("Rejected", True)
    by_its_name = failure(operator_cluster.apply, thing("ConfigMap", "bad"), refused="names.example.test", timeout=1)
    assert by_its_name.cause == "Rejected"
    operator_cluster.apply(thing("ConfigMap", "bad"), refused="no endpoints available", timeout=1)


def test_a_custom_object_that_came_before_its_webhook_is_named(operator_cluster):
    hooks = webhook_on("widgets")
    hooks["webhooks"][0]["rules"][0]["apiGroups"] = ["example.test"]
    operator_cluster.apply([*served(IMAGE), hooks, widget_crd(), widget("bad")])
    assert "not exercised: this step's webhooks on widget/bad" in notes_of(operator_cluster)


@pytest.mark.parametrize("image", [IMAGE, "example.test/runs-nothing"])
def test_a_webhook_that_locks_out_its_own_pod_is_caught_whether_or_not_it_runs(operator_cluster, image):
    operator_cluster.apply(served(image))
    operator_cluster.expect_pods("deploy/hook")
    operator_cluster.apply([webhook_on("pods")])
    operator_cluster.restart("deploy/hook")
    operator_cluster.kubectl("delete", "pods", "-l=app=hook")
    error = failure(operator_cluster.expect_pods, "deploy/hook")
    assert (error.cause, "failed calling webhook" in str(error)) == ("Rejected", True)
    assert ("not exercised: validatingwebhookconfiguration/names" in notes_of(operator_cluster)) is (image != IMAGE)
    operator_cluster.delete("validatingwebhookconfiguration/names")
    operator_cluster.expect_pods("deploy/hook")
