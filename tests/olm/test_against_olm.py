"""The imitation gives the answers that the real OLM gave.

With REAL_OLM set, the same tests run the real OLM and record its answers instead. docs/development.md says how.
"""

import json
import os
from pathlib import Path

import pytest
from builders import expect, failure, thing
from bundles import csv, webhook, write_bundle
from neighbours import SomeonesCluster
from olm_cases import INSTALLS, PROXY, SERVER, UNSUCCESSFUL, spoiled_csvs
from olm_differences import without_listed_differences
from olm_snapshots import everything, snapshot
from project import FIXTURES, api_of, eventually

from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.resources import SERVICE_VERSIONS

ANSWERS = Path(__file__).with_name("answers")
REAL_OLM = Path(os.environ["REAL_OLM"]) if "REAL_OLM" in os.environ else None
IMAGES = {SERVER: {"files": {"/server.py": FIXTURES / "server.py"}}}
if REAL_OLM:
    IMAGES["example.test/olm"] = {"files": {"/bin/olm": REAL_OLM / "olm"}}
# The real OLM is an operator of the test, and one case has it send an invalid Deployment.
ALLOWED = [{"cause": "Rejected", "text": "olm-operator-serviceaccount"}]
ALL = "AllNamespaces"
SUCCEEDED = {"status": {"phase": "Succeeded"}}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("sandbox"),
    pytest.mark.operator_cluster(images=IMAGES, timeout="60s", allow=ALLOWED),
]


@pytest.fixture
def cluster(operator_cluster):
    """Only the OLM operator runs, since `install` does the work of the catalog operator."""
    if REAL_OLM:
        skipped = ["Deployment/catalog-operator", "ClusterServiceVersion", "CatalogSource", "OperatorGroup"]
        values = {"olm": {"image": {"ref": "example.test/olm:1"}}}
        operator_cluster.install(REAL_OLM / "chart", values=values, skip=[*skipped, "NetworkPolicy"])
        operator_cluster.expect_pods("deploy/olm-operator", namespace="operator-lifecycle-manager")
    return operator_cluster


def olms_answer(name, answer):
    file = ANSWERS / f"{name}.json"
    if REAL_OLM:
        answer = (json.loads(file.read_text()) if name == "unsuccessful" and file.exists() else {}) | answer
        lines = [f" {json.dumps(key)}: {json.dumps(value, sort_keys=True)}" for key, value in answer.items()]
        file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return json.loads(file.read_text())


def at_rest(cluster, before, stage):
    cluster.run(["true"])
    return {f"{stage}: {title}": content for title, content in snapshot(cluster, before).items()}


ON_OPENSHIFT = pytest.mark.operator_cluster(profile="openshift-4")


@pytest.mark.parametrize("name", [pytest.param(name, marks=[ON_OPENSHIFT] * (name == "proxy")) for name in INSTALLS])
def test_a_bundle_leaves_the_same_objects(cluster, tmp_path, name):
    options, *releases = INSTALLS[name]
    if name == "proxy":
        cluster.patch("proxy/cluster", {"spec": PROXY})
    before, left = everything(cluster), {}
    for number, objects in enumerate(releases, 1):
        cluster.install(write_bundle(tmp_path, *objects), namespace="home", **options)
        cluster.expect_object(f"csv/op.v{number}.0.0", SUCCEEDED, namespace="home")
        cluster.expect_object(f"csv/op.v{number - 1}.0.0", absent=True, namespace="home")
        left |= at_rest(cluster, before, f"release {number}")
    cluster.uninstall("op")
    cluster.expect_pods("app=op", count=0, namespace="home")
    left |= at_rest(cluster, before, "uninstalled")
    assert without_listed_differences(left) == without_listed_differences(olms_answer(name, left))


@pytest.mark.parametrize("name", UNSUCCESSFUL)
def test_a_csv_that_does_not_succeed_is_refused_for_the_same_reason(cluster, tmp_path, name):
    """The real OLM keeps trying, so the phase that counts is the one that it had with that reason."""
    refusal = failure(cluster.install, write_bundle(tmp_path, UNSUCCESSFUL[name]), install_mode=ALL, timeout="5s")
    status = api_of(cluster).get(SERVICE_VERSIONS, "default", "op.v1.0.0")["status"]
    states = [status, *status.get("conditions", ())] if REAL_OLM else [status]
    state = next(item for item in states if not REAL_OLM or refusal.findings[0].message.startswith(item["reason"]))
    answer = {"cause": refusal.cause, "phase": state["phase"], "reason": state["reason"]}
    assert answer == olms_answer("unsuccessful", {name: answer})[name]
    cluster.uninstall("op", immediately=True)


def test_the_schema_refuses_the_same(cluster, tmp_path):
    def is_taken(obj):
        try:
            api_of(cluster).create(
                SERVICE_VERSIONS, obj | {"metadata": {"name": "a", "namespace": "default"}}, dryRun="All"
            )
        except Refused:
            return False
        return True

    cluster.install(write_bundle(tmp_path, csv()))
    answers = {name: is_taken(obj) for name, obj in spoiled_csvs()}
    assert answers["whole"]
    assert answers == olms_answer("schema", answers)


@pytest.mark.skipif(not REAL_OLM, reason="it needs the real OLM")
@pytest.mark.own_planes
def test_the_owners_olm_leaves_nothing_behind(cluster, project):
    owners = SomeonesCluster(cluster, project)
    hook = webhook(group="nothing.test", resource="nothings", failurePolicy="Ignore")
    first, second = (
        str(write_bundle(project.path, csv(version, webhookdefinitions=[hook]), thing("ConfigMap", "shipped")))
        for version in ("1.0.0", "2.0.0")
    )
    steps = [{"install": {"path": first, "targetNamespaces": ["theirs"]}}, expect(pods="deploy/op")]
    steps += [
        {"install": second},
        expect(object="csv/op.v2.0.0", matches=SUCCEEDED),
        expect(object="csv/op.v1.0.0", absent=True),
    ]
    project.scenario("upgraded", *steps, namespace="team")
    project.scenario("uninstalled", *steps, {"uninstall": "op"}, namespace="team")
    before = owners.inventory()
    outcome = project.run(*owners.administrator)
    assert list(outcome.verdicts.values()) == ["verified"] * 2, outcome.text
    eventually(lambda: owners.inventory().keys() == before.keys())

    needy = write_bundle(project.path, csv())
    absent = {"type": "olm.gvk", "value": {"group": "nothing.test", "version": "v1", "kind": "Nothing"}}
    project.write(f"{needy.name}/metadata/dependencies.yaml", {"dependencies": [absent]})
    cluster.install(needy, refused="nothing.test/v1 Nothing does not exist")
