"""The existing backend, with an embedded plane as someone's own cluster. tests/kind has it on real nodes."""

import json
import signal

import pytest
from builders import apply, daemon_set, deployment, expect, pod, thing, widget, widget_crd
from bundles import csv, write_bundle
from neighbours import THEIR_SECRET, SomeonesCluster
from project import FIXTURES, eventually

from pytest_opregress.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS

pytestmark = [pytest.mark.slow, pytest.mark.own_planes]

PATCH_THEIRS = {"patch": {"object": "configmap/theirs", "merge": {"data": {"a": None, "c": "ours"}}}}
ANY_CHECK = expect(object="namespace/default")


@pytest.fixture
def cluster(operator_cluster, project):
    return SomeonesCluster(operator_cluster, project)


def by_name(outcome):
    return {name: result for (name, _), result in outcome.results.items()}


def kubectl(*words):
    return {"run": ["kubectl", "--namespace=team", *words]}


def test_what_is_someone_elses_is_never_overwritten_deleted_or_read(cluster, project):
    project.write("theirs.yaml", thing("ConfigMap", "theirs", data={"a": "ours"}))
    refused = {
        "apply": (apply(widget("theirs", spec={"a": 1})), "widget/theirs in namespace team was not created by"),
        "install": ({"install": "../../theirs.yaml"}, "so it is not overwritten"),
        "delete": ({"delete": "deployment/theirs"}, "so it is not deleted"),
        "ignored": ({"run": ["sh", "-c", "kubectl delete namespace theirs; true"]}, "so it is not deleted"),
        "all": (kubectl("delete", "--raw=/api/v1/namespaces/team/pods"), "delete them by name"),
        "secrets": (kubectl("get", "secrets", "--all-namespaces"), "no Secret is read outside"),
        "secret": (expect(object="secret/theirs", namespace="theirs"), "no Secret is read outside"),
        "finalizer": ({"patch": {"object": "widget/theirs", "merge": {"metadata": {"finalizers": []}}}}, "finalizers"),
        "node": (
            {"patch": {"object": "node/worker-0", "merge": {"spec": {"unschedulable": True}}}},
            "allow-disruption",
        ),
    }
    for name, (step, _) in refused.items():
        project.scenario(name, step, ANY_CHECK, namespace="team")
    project.scenario("event", {**expect(event="TheirEvent"), "timeout": 0.1}, namespace="team")
    own = [apply(thing("ConfigMap", "own")), {"patch": {"object": "configmap/own", "merge": {"data": {"a": "b"}}}}]
    project.scenario("pods", *own, {**expect(pods="all"), "timeout": 0.1}, namespace="team")
    before = cluster.inventory()
    outcome = project.run(*cluster.administrator, "--scenario-evidence=evidence")
    results = by_name(outcome)
    for name, (_, reason) in refused.items():
        assert (name, results[name]["verdict"]) == (name, "error")
        assert reason in results[name]["explanation"]
    assert (results["event"]["cause"], results["pods"]["cause"]) == ("Missing", "Missing")
    assert cluster.inventory() == before
    evidence = "".join(file.read_text() for file in project.path.glob("evidence/pods-*/*"))
    assert "worker-0" in evidence
    assert 'configmap/own in namespace team: data: (none) -> {"a": "b"}' in evidence
    assert "theirs" not in evidence
    assert THEIR_SECRET not in outcome.text


def test_all_that_a_test_does_is_undone(cluster, project):
    project.write(
        "test_a.py",
        f"""
        import pytest
        from kubernetes import client

        @pytest.mark.operator_cluster(namespace="team", allow=[{{"cause": "Unschedulable"}}])
        def test_a(operator_cluster):
            operator_cluster.install({str(FIXTURES / "chart")!r}, values={{"replicas": 1}})
            operator_cluster.kubectl("create", "deployment", "typed", "--image=a", "--namespace=theirs")
            core = client.CoreV1Api(operator_cluster.api_client)
            owner = core.create_namespaced_config_map("team", {{"metadata": {{"generateName": "a-"}}}}).metadata
            core.replace_namespaced_config_map(owner.name, "team", {{"metadata": {{"name": owner.name}}}})
            operator_cluster.apply({pod("a", labels={"app": "a"})!r}, namespace="ours")
            operator_cluster.expect_pods("all", count=3)
            operator_cluster.patch("configmap/theirs", {{"data": {{"a": None, "c": "1"}}}})
            operator_cluster.patch("configmap/theirs", {{"data": {{"b": "3", "c": "2"}}}})
            operator_cluster.expect_object("configmap/theirs", {{"data": {{"c": "2"}}}})
            operator_cluster.nodes("worker", labels={{"a": "b"}}, taints=["a:NoSchedule"], cordon=True)
            operator_cluster.drain("worker")
        """,
    )
    before = cluster.inventory()
    reports = ["--scenario-markdown=report.md", "--junitxml=report.xml", "--alluredir=allure"]
    outcome = project.run(*cluster.with_exec_plugin(), "--cluster-allow-disruption", *reports)
    assert list(outcome.verdicts.values()) == ["verified"]
    after = cluster.inventory()
    assert {key for key in before if after.get(key) != before[key]} == set()
    assert {key[1:] for key in after if key not in before} <= {
        ("ServiceAccount", "team", "tester"),
        ("ClusterRoleBinding", "", "tester"),
    }

    (result,) = outcome.results.values()
    named = f"{cluster.api.endpoint.url}, context opregress"
    assert result["cluster"] == named
    assert f"backend existing ({named})" in outcome.text
    files = [project.path / "report.md", project.path / "report.xml", *project.path.glob("allure/*-result.json")]
    assert [named.partition("//")[2] in file.read_text() for file in files] == [True] * 3
    assert any(note.startswith("not exercised: the audit log") for note in result["notes"])


def test_a_bundle_goes_into_someone_elses_namespace_and_leaves_no_trace(cluster, project):
    template = json.dumps(thing("Namespace", "team", metadata={"labels": {"from": "the-template"}}))
    annotations = {"operatorframework.io/suggested-namespace-template": template}
    bundle = write_bundle(project.path, csv(annotations=annotations))
    steps = [
        {"install": {"path": str(bundle), "installMode": "OwnNamespace"}},
        expect(object="csv/op.v1.0.0", matches={"status": {"phase": "Succeeded"}}),
        expect(object="namespace/team", matches={"metadata": {"labels": {"from": None}}}),
    ]
    project.scenario("bundle", *steps, namespace="team")
    before = cluster.inventory()
    outcome = project.run(*cluster.administrator)
    assert list(outcome.verdicts.values()) == ["verified"], outcome.text
    assert cluster.inventory() == before


def test_a_live_run_is_left_alone_and_a_killed_one_is_cleared_away(cluster, project):
    steps = [apply(deployment("ours"), namespace="ours"), PATCH_THEIRS]
    project.scenario("endless", *steps, {"run": ["sh", "-c", "touch reached; exec sleep 600"]}, namespace="team")
    project.scenario("same-namespace", ANY_CHECK, namespace="ours")
    project.scenario("same-patch", PATCH_THEIRS, ANY_CHECK, namespace="team")
    others = [*cluster.administrator, "--scenario=same-*"]
    before = cluster.inventory()
    run = project.start(*cluster.administrator, "--scenario=endless")
    eventually((project.path / "scenarios/endless/reached").exists)

    results = project.run(*others).results.values()
    assert ["is in use by another run" in result["explanation"] for result in results] == [True, True]
    assert cluster.api.get(NAMESPACES, None, "ours")["status"]["phase"] == "Active"

    run.send_signal(signal.SIGKILL)
    run.wait()
    cluster.api.patch(CONFIG_MAPS, thing("ConfigMap", "theirs", namespace="team"), {"data": {"d": "theirs"}})
    assert project.run(*cluster.administrator, "--scenario=same-patch").ret == 0
    before["v1", "ConfigMap", "team", "theirs"]["data"]["d"] = "theirs"
    assert cluster.inventory() == before


def test_a_run_on_another_machine_is_dead_only_after_a_long_silence(cluster, project):
    for name, renewed in [("silent", {"renewed": "2001-01-01T00:00:00+00:00"}), ("alive", {})]:
        data = {"collections": json.dumps([SECRETS.path("theirs")]), **renewed}
        marks = {"labels": {"opregress.test/journal": ""}}
        journal = cluster.api.create(
            CONFIG_MAPS, thing("ConfigMap", name, namespace="default", metadata=marks, data=data)
        )
        marks = {"labels": {"opregress.test/run": journal["metadata"]["uid"]}}
        cluster.api.create(SECRETS, thing("Secret", name, namespace="theirs", metadata=marks))
    project.scenario("a", ANY_CHECK)
    assert project.run(*cluster.administrator).ret == 0
    assert [item["metadata"]["name"] for item in cluster.api.items(SECRETS, "theirs")] == ["alive", "theirs"]


def test_cleaning_up_frees_its_own_and_spares_what_others_made_meanwhile(cluster, project, monkeypatch):
    project.write(
        "conftest.py", "from pytest_opregress.backends.existing import cleanup\ncleanup.FINALIZER_SECONDS = 0"
    )
    crd = json.loads(json.dumps(widget_crd()).replace("example.test", "ours.test"))
    held = thing("Widget", "ours", "ours.test/v1", metadata={"finalizers": ["ours.test/held"]})
    project.scenario(
        "a", apply(crd, held), {"run": ["sh", "-c", "touch a; until [ -e b ]; do sleep 0.1; done"]}, namespace="team"
    )
    run = project.start(*cluster.administrator)
    eventually((project.path / "scenarios/a/a").exists)
    cluster.outer.apply(
        [thing("Widget", "late", "ours.test/v1", namespace="theirs"), thing("ConfigMap", "late", namespace="team")]
    )
    project.write("scenarios/a/b", "")
    assert run.wait(120) == 0
    text = (project.path / "output-0.txt").read_text()
    assert "stays, since widget/late in namespace theirs would go with it" in text
    assert "took ours.test/held off widget/ours" in text
    assert "not provably the test's, so not removed: configmap/late in namespace team" in text
    assert [key[1:] for key in cluster.inventory() if key[3] in ("late", "ours")] == [
        ("ConfigMap", "team", "late"),
        ("Widget", "theirs", "late"),
    ]


def test_namespace_rights_are_enough_and_a_missing_right_is_named(cluster, project):
    project.write("ours.yaml", daemon_set("ours"))
    steps = [
        {"install": "../../ours.yaml"},
        {"install": {"path": str(FIXTURES / "chart"), "values": {"replicas": 1}, "skip": ["CustomResourceDefinition"]}},
    ]
    project.scenario("enough", *steps, expect(pods="all", count=3), namespace="team")
    nowhere = apply(pod("a", nodeSelector={"a": "b"}))
    symptom = {"default": {"symptom": {"cause": "Unschedulable"}}}
    project.scenario("unschedulable", nowhere, expect(pods="all"), namespace="team", variants=symptom)
    changes = "plane.PAGE_SIZE, plane.ON_REAL_NODES = 2, plane.replace(plane.ON_REAL_NODES, scheduler_backoff=1)"
    project.write("conftest.py", f"from pytest_opregress.backends.existing import plane\n{changes}")
    project.scenario("crd", apply(widget_crd(), refused="forbidden"), namespace="team")
    project.scenario("nodes", apply(pod("a")), expect(pods="all", nodes="worker"), namespace="team")
    options = cluster.with_namespace_rights()
    before = cluster.inventory()
    results = by_name(project.run(*options))
    assert {name: result["verdict"] for name, result in results.items()} == {
        "enough": "verified",
        "unschedulable": "reproduced",
        "crd": "error",
        "nodes": "error",
    }
    assert "customresourcedefinitions.apiextensions.k8s.io at the cluster scope" in results["crd"]["explanation"]
    assert "rights that the context lacks: create, get, list, delete" in results["crd"]["explanation"]
    assert 'cannot list resource "nodes"' in results["nodes"]["explanation"]
    assert "not exercised: anything about nodes, which the user may not list" in results["enough"]["notes"]
    assert cluster.inventory() == before


@pytest.mark.operator_cluster(
    default_node_selector="tier=a", nodes=[{"name": "big", "count": 2, "labels": {"tier": "a"}}, {"name": "small"}]
)
def test_the_cluster_block_is_a_requirement(operator_cluster, project):
    nodes = [{"name": "front", "labels": {"tier": "a"}}, {"name": "back"}]
    shape = {"defaultNodeSelector": "tier=a", "nodes": nodes}
    project.scenario(
        "fits",
        apply(pod("a")),
        expect(pods="all", nodes="front"),
        cluster=shape,
        images={"example.test/app": {"run": ["true"]}},
    )
    exempt = {
        "patch": {
            "object": "namespace/default",
            "merge": {"metadata": {"annotations": {"openshift.io/node-selector": ""}}},
        }
    }
    unselected = expect(pods="all", cel="!has(self.spec.nodeSelector)")
    project.scenario("exempt", exempt, apply(pod("a")), unselected, cluster={"profile": "openshift"})
    unfit = {
        "selector": ({"defaultNodeSelector": "tier=b"}, "gets the node selector tier=a, not tier=b"),
        "security": ({"podSecurity": "baseline"}, "Pod Security enforces privileged, not baseline"),
        "taint": (
            {"nodes": [nodes[0], {"name": "b", "taints": ["a:NoSchedule"]}]},
            "kubectl taint node small-0 a:NoSchedule",
        ),
        "addon": ({"addons": ["cert-manager"]}, "install cert-manager"),
        "profile": ({"profile": "openshift-4"}, "does not serve security.openshift.io/v1"),
    }
    for name, (block, _) in unfit.items():
        project.scenario(name, ANY_CHECK, cluster=block)
    project.scenario("drain", {"drain": "worker"})
    results = by_name(project.run("--cluster-backend=existing", f"--cluster-kubeconfig={operator_cluster.kubeconfig}"))
    for name, (_, reason) in {**unfit, "drain": (None, "add --cluster-allow-disruption")}.items():
        assert (name, results[name]["verdict"]) == (name, "skipped")
        assert reason in results[name]["explanation"]
    assert (results["fits"]["verdict"], results["exempt"]["verdict"]) == ("verified", "verified")
    assert "warning: the group front had 2 nodes, not 1" in results["fits"]["notes"]
    assert any(
        note.startswith("warning: the `run` of example.test/app was not used") for note in results["fits"]["notes"]
    )
    assert (
        "annotations"
        not in json.loads(operator_cluster.kubectl("get", "namespace/default", "--output=json"))["metadata"]
    )


def test_a_user_who_may_not_read_logs_or_events_is_told_so_and_gets_a_verdict(cluster, project):
    kinds = ["namespaces", "configmaps", "services", "serviceaccounts", "pods", "secrets", "replicationcontrollers"]
    rules = [{"apiGroups": [""], "resources": kinds, "verbs": ["*"]}]
    rules.append({"apiGroups": ["apps", "batch"], "resources": ["*"], "verbs": ["*"]})
    cluster.outer.apply(thing("ClusterRole", "no-logs", "rbac.authorization.k8s.io/v1", rules=rules))
    project.scenario("a", apply(deployment("ours")), expect(pods="deploy/ours"), namespace="team")
    outcome = project.run(*cluster.options({"token": cluster.token("RoleBinding", "no-logs")}))
    assert list(outcome.verdicts.values()) == ["verified"], outcome.text
    assert "/log" in str(outcome.results["a", "default"]["notes"])
