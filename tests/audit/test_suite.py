"""--audit-command, with a script for a suite; and the shapes about the operator's surroundings."""

import pytest
import yaml
from audits import findings, healthy, queue, queue_images, queue_manifests, write_operator
from builders import SCRIPTED, deployment, scripted, widget, widget_crd
from project import FIXTURES

pytestmark = pytest.mark.slow

SUITE = """
    set -e
    mkdir running
    echo "$KUBECONFIG" >> runs
    space=suite-$$
    kubectl create namespace $space
    kubectl create -n $space deployment of-the-suite --image=example.test/client
    kubectl apply -n $space -f queues.yaml
    until kubectl get -n $space statefulset/mail statefulset/pinned; do sleep 0.2; done
    kubectl delete -n $space -f queues.yaml
    kubectl delete namespace $space --wait=false
    rmdir running
"""
OPERANDS = ("statefulset of queue/* (queue)", "job of queue/* (queue)")


def write_suite(project, script=SUITE):
    *manifests, _ = queue_manifests()
    operator = deployment("op", namespace="default", image="example.test/queues:1", **healthy())
    project.write("images.yaml", queue_images())
    project.write("queues.yaml", yaml.safe_dump_all([queue(), queue("pinned", nodeSelector={"disk": "ssd"})]))
    project.write("suite.sh", script)
    return write_operator(project, *manifests, operator), "--audit-images=images.yaml", "--audit-command=sh suite.sh"


def test_what_the_operator_makes_and_the_suite_deletes_is_judged_on_each_shape(project):
    causes = {"windows-node": "WrongNode", "tainted-workers": "Unschedulable", "compute-quota": "Rejected"}
    outcome = project.run(*write_suite(project), "-k", " or ".join(["plain", "k3s", *causes]))
    assert findings(outcome) == {(shape, title, causes[shape]) for shape in causes for title in OPERANDS}, outcome.text
    assert [outcome.verdicts[shape, "default"] for shape in ("plain-install", "k3s-labels")] == ["verified"] * 2
    assert "left out, as perhaps meant by the suite, statefulset of queue/* (queue)" in outcome.text
    assert "--audit-command exited" not in outcome.text  # Its `mkdir` fails if two copies overlap.
    assert len((project.path / "runs").read_text().splitlines()) == 5


@pytest.mark.parametrize(
    ("script", "verdict", "words"),
    [("echo no such folder; exit 3", "error", "no such folder"), ("true", "skipped", "made no workload")],
)
def test_a_suite_that_drives_nothing_is_no_pass(project, script, verdict, words):
    outcome = project.run(*write_suite(project, script), "-k", "plain")
    (result,) = outcome.results.values()
    assert (result["verdict"], words in result["explanation"]) == (verdict, True), outcome.text


def test_a_command_needs_an_operator_that_runs(project):
    outcome = project.run(write_operator(project, deployment("op")), "--audit-command=true")
    assert "--audit-command: no operator would act on it" in outcome.text


NAMES_A_DOMAIN = """
while True:
    for item in read("/apis/example.test/v1/widgets")["items"]:
        domain = item["spec"]["domain"]
        if call("GET", f"{CONFIG_MAPS}/{domain}") == 404:
            for name, peer in [(domain, f"db.svc.{domain}"), ("fixed", "db.svc.cluster.local:1"), ("short", "db.svc")]:
                call("POST", CONFIG_MAPS, {"metadata": {"name": name}, "data": {"peer": peer}})
    time.sleep(0.2)
"""


def test_only_a_domain_that_the_sample_cannot_change_is_a_finding(project):
    project.write("images.yaml", SCRIPTED)
    project.write("conftest.py", "from pytest_opregress.audit import composition\ncomposition.SECONDS_FOR_A_TIMER = 12")
    project.write("sample.yaml", widget("w", namespace="default", spec={"domain": "cluster.local"}))
    audit = write_operator(project, widget_crd(), *scripted(NAMES_A_DOMAIN))
    options = ["--audit-images=images.yaml", "--audit-sample=sample.yaml", "--scenario-var=namespace=default"]
    outcome = project.run(audit, *options, "-k", "cluster-domain or big-cluster", "--audit-export=found")
    assert findings(outcome) == {("cluster-domain", "configmap/fixed", "Mismatch")}, outcome.text
    assert "with a memory limit" in outcome.results["big-cluster", "default"]["explanation"]
    assert list(project.run("found").verdicts.values()) == ["regressed"]


CACHES = """
import os, signal, ssl, time, urllib.request
signal.signal(signal.SIGTERM, lambda *_: exit())
account = "/var/run/secrets/kubernetes.io/serviceaccount"
headers = {"Authorization": "Bearer " + open(account + "/token").read()}
request = urllib.request.Request("https://kubernetes.default.svc/api/v1/" + os.environ["WHAT"], headers=headers)
cache = urllib.request.urlopen(request, context=ssl.create_default_context(cafile=account + "/ca.crt")).read()
time.sleep(3600)
"""


@pytest.mark.parametrize(
    "what", ["secrets", pytest.param("namespaces/default/secrets", marks=pytest.mark.exhaustive)], ids=["all", "own"]
)
def test_an_operator_that_caches_every_secret_outgrows_its_limit(sandbox, project, what):
    container = {"command": ["python", "-c", CACHES], "env": [{"name": "WHAT", "value": what}]}
    container["resources"] = {"limits": {"memory": "64Mi"}}
    *manifests, _ = queue_manifests()
    operator = deployment("op", namespace="default", image="example.test/python", container=container)
    project.write("images.yaml", {"example.test/python": {"files": {"/unused": str(FIXTURES / "server.py")}}})
    outcome = project.run(write_operator(project, *manifests, operator), "--audit-images=images.yaml", "-k", "big")
    if what == "secrets":
        assert findings(outcome) == {("big-cluster", "deployment/op", "Crashed")}, outcome.text
        assert "OOMKilled" in outcome.text
    else:
        assert list(outcome.verdicts.values()) == ["verified"], outcome.text
