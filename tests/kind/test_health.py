"""Operators' health on real kubelets, with an audit log and without. It shares the parity tests' cluster."""

import pytest
from builders import apply, as_administrator, deployment, expect, failure
from parity import BUILD, SHAPE
from project import cluster_of

IMAGE = "example.test/idle"
PRELUDE = """
import http.server, json, os, signal, ssl, sys, time, urllib.request
last_words = "Observed a panic: on the way out" if "LATE" in os.environ else "bye"
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print(last_words)))
ACCOUNT, SERVER = "/var/run/secrets/kubernetes.io/serviceaccount/", "https://" + os.environ["KUBERNETES_SERVICE_HOST"]
def write(value):
    path = f"/api/v1/namespaces/{open(ACCOUNT + 'namespace').read()}/configmaps/state?fieldManager=op"
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "state"}, "data": {"at": str(value)}}
    headers = {"Authorization": "Bearer " + open(ACCOUNT + "token").read()}
    headers["Content-Type"] = "application/apply-patch+yaml"
    request = urllib.request.Request(SERVER + path, json.dumps(body).encode(), headers, method="PATCH")
    try: urllib.request.urlopen(request, context=ssl.create_default_context(cafile=ACCOUNT + "ca.crt"))
    except OSError as error: print(error)
def serve(): http.server.HTTPServer(("", 8081), http.server.SimpleHTTPRequestHandler).serve_forever()
"""
LOOP = "while True: write(time.time()); time.sleep(0.2)"

pytestmark = pytest.mark.operator_cluster(**SHAPE, images={IMAGE: {"build": BUILD}}, timeout=20)


def operator(name, code, image=IMAGE, **container):
    command = ["python", "-uc", f"{PRELUDE}\n{code}\ntime.sleep(600)"]
    return deployment(name, image=image, container={"command": command, **container})


def serving(name, path, image=IMAGE):
    probe = {"httpGet": {"port": 8081, "path": path}, "initialDelaySeconds": 5, "periodSeconds": 600}
    return operator(name, "serve()", image, livenessProbe=probe)


def test_each_kind_of_ill_health_is_seen_on_kind(operator_cluster):
    late = operator("late", "pass", env=[{"name": "LATE", "value": "1"}])
    operator_cluster.apply([serving("alive", "/"), serving("dead", "/absent"), operator("refused", "write(1)"), late])
    operator_cluster.restart("deploy/late")
    faults = failure(operator_cluster._execution.close).findings
    assert [(fault.cause, fault.workload, fault.brief[:45]) for fault in faults] == [
        ("Rejected", "serviceaccount/default", "the operator was refused: patch configmaps (4"),
        ("Crashed", "deployment/late", "Observed a panic: on the way out"),
        ("Crashed", "deployment/dead", "container main has never passed its liveness "),
    ]


def test_an_existing_cluster_shows_a_loop_and_a_failing_liveness_probe(operator_cluster, project):
    image, running = cluster_of(operator_cluster).request.images.substitutes[IMAGE], expect(pods="all", transient=True)
    binding = as_administrator() | {"kind": "RoleBinding"}
    binding["subjects"][0]["namespace"] = "loops"
    project.scenario("loops", apply(binding, operator("op", LOOP, image)), running, namespace="loops", timeout=20)
    probed = apply(serving("alive", "/", image), serving("dead", "/absent", image))
    project.scenario("probed", probed, running, namespace="probed", timeout=20)
    outcome = project.run(
        "--cluster-backend=existing", f"--cluster-kubeconfig={cluster_of(operator_cluster).kubeconfig}"
    )
    assert {
        name: [(f["cause"], f["workload"]) for f in result["findings"]] for (name, _), result in outcome.results.items()
    } == {
        "loops": [("Looping", "deployment/op")],
        "probed": [("Crashed", "deployment/dead")],
    }
    assert "what keeps changing: data.at" in outcome.text
