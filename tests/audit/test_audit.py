import json
import shutil

import pytest
import yaml
from audits import CAREFUL, CONTROL_PLANE, MASTER, PLATFORM, findings, healthy, write_operator
from builders import (
    SCRIPTED,
    apart_from_itself,
    budget,
    daemon_set,
    deployment,
    scripted,
    thing,
    widget,
    widget_crd,
)
from bundles import MODES, csv, operator, write_bundle
from project import FIXTURES, git

pytestmark = pytest.mark.slow

RBAC = "rbac.authorization.k8s.io"


def webhook(name, service, **keys):
    hook = {
        "name": "pods.example.test",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"name": service, "namespace": "mine"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}],
    }
    return thing("MutatingWebhookConfiguration", name, "admissionregistration.k8s.io/v1", webhooks=[hook], **keys)


def test_each_defect_is_named_once_under_its_own_shape(project):
    on_control_plane = {"nodeSelector": PLATFORM | {CONTROL_PLANE["key"]: ""}, "tolerations": [MASTER, CONTROL_PLANE]}
    fixed_user = CAREFUL | {"securityContext": CAREFUL["securityContext"] | {"runAsUser": 1500}}
    audit = write_operator(
        project,
        deployment("healthy", **healthy(container=CAREFUL | {"envFrom": [{"secretRef": {"name": "login"}}]})),
        widget("sample"),
        deployment("nowhere", **healthy(nodeSelector={"zone": "nowhere"})),
        thing("PodDisruptionBudget", "old", "policy/v1beta1", spec={}),
        *(obj for name in "ab" for obj in (deployment(name, **healthy()), budget(name, minAvailable=1))),
        deployment("solitary", **healthy(affinity=apart_from_itself("solitary"))),
        deployment("high", **healthy(**on_control_plane)),
        deployment("critical", **healthy(priorityClassName="system-cluster-critical")),
        daemon_set("dated", **healthy(tolerations=[MASTER])),
        daemon_set("everywhere", **healthy(tolerations=[{"operator": "Exists"}], hostPID=True)),
        deployment("numbered", **healthy(container=fixed_user)),
        deployment("careless"),
        thing("Service", "typo", spec={"selector": {"app": "helthy"}, "ports": [{"port": 80}]}),
    )
    outcome = project.run(audit, "--scenario-var=namespace=mine", "--scenario-markdown=out.md")
    assert findings(outcome) == {
        ("plain-install", "deployment/nowhere", "Unschedulable"),
        ("removed-api", "poddisruptionbudget/old", "ApiNotServed"),
        ("drain", "deployment/a", "DrainBlocked"),
        ("drain", "deployment/b", "DrainBlocked"),
        ("single-node", "deployment/solitary", "Unschedulable"),
        ("default-node-selector", "deployment/high", "Unschedulable"),
        ("priority-class-quota", "deployment/critical", "Rejected"),
        ("control-plane-taint", "daemonset/dated", "NodeNotCovered"),
        ("windows-node", "deployment/careless", "WrongNode"),
        ("restricted-pod-security", "deployment/careless", "Rejected"),
        ("restricted-pod-security", "daemonset/everywhere", "Rejected"),
        ("compute-quota", "deployment/careless", "Rejected"),
        ("tainted-workers", "deployment/careless", "Unschedulable"),
        ("tainted-workers", "daemonset/dated", "NodeNotCovered"),
        ("k3s-labels", "deployment/high", "Unschedulable"),
        ("arm64-node", "deployment/careless", "WrongNode"),
        ("wiring", "service/typo", "Mismatch"),
        ("openshift-scc", "deployment/numbered", "Rejected"),
        ("openshift-scc", "daemonset/everywhere", "Rejected"),
        ("no-control-plane", "deployment/high", "Unschedulable"),
        ("fargate-node", "daemonset/everywhere", "WrongNode"),
        ("baseline-pod-security", "daemonset/everywhere", "Rejected"),
    }
    outcome.assert_outcomes(failed=7, xfailed=11, passed=1)
    outcome.stdout.fnmatch_lines(
        ["shape *workload *finding *likely remedy", "default-node-selector *annotate namespace mine*", "*(advisory)*"]
    )
    assert "audited: operator.yaml in namespace mine" in outcome.text
    assert "stubbed secret/login" in outcome.text
    assert "stubbed customresourcedefinition/widgets.example.test" in outcome.text
    assert "| drain | deployment/a | DrainBlocked" in (project.path / "out.md").read_text()


@pytest.mark.exhaustive
def test_advice_fails_only_on_request_and_a_shape_can_be_copied_out(project):
    project.write("arch.yaml", "nodeSelector: {kubernetes.io/arch: amd64}")
    project.write("$more.yaml", "replicas: 2")
    shutil.copytree(FIXTURES / "chart", project.path / "chart")
    audit = ["--audit-operator=chart", "--scenario-var=values=arch.yaml", "--scenario-var=values=$more.yaml"]
    assert project.run(*audit, "-k", "windows or control-plane-taint").ret == 0
    strict = project.run(*audit, "-k", "windows or arm64", "--audit-strict")
    assert strict.verdicts == {("windows-node", "default"): "regressed", ("arm64-node", "default"): "verified"}
    details = strict.results["windows-node", "default"]["findings"][0]["audit"]
    template = (project.path / details["file"]).read_text().splitlines()
    assert (details["file"], template[details["line"] - 1]) == ("chart/templates/all.yaml", "kind: Deployment")

    assert project.run(*audit, "--audit-export=scenarios").ret == 0
    assert project.run("--scenario-check").ret == 0
    assert project.run("--scenario=windows-node").verdicts == {("windows-node", "default"): "regressed"}
    project.write("scenarios/drain.scenario.yaml", "mine")
    assert "is there already" in project.run(*audit, "--audit-export=scenarios").text


def test_when_nothing_installs_no_shape_says_ok(project):
    broken = deployment("a")
    broken["spec"]["selector"] = {"matchLabels": {"app": "b"}}
    audit = write_operator(project, broken)
    outcome = project.run(audit, "-k", "plain or drain or wiring or uninstall or removed")
    assert findings(outcome) == {("plain-install", "deployment/a", "Rejected")}
    others = [result for (name, _), result in outcome.results.items() if name != "plain-install"]
    assert [(result["verdict"], result["explanation"][:10]) for result in others] == [("skipped", "not judged")] * 4
    assert project.run(audit, "-k", "drain").ret == 5


def test_prerequisites_come_first_and_what_plain_kubectl_refuses_is_installed_with_a_note(project):
    big = thing("ConfigMap", "big", data={"a": "<" * 50_000})
    first = write_operator(project, widget("early"), widget_crd(), big, name="first.yaml")
    late = [thing("ServiceAccount", "op", namespace="theirs"), thing("Secret", "a", namespace="late")]
    second = write_operator(
        project, *late, thing("Namespace", "late"), deployment("op", serviceAccountName="op"), widget("w")
    )
    outcome = project.run(first, second, "-k", "plain or uninstall", "-v")
    assert set(outcome.verdicts.values()) == {"verified"}, outcome.text
    for words in ("--server-side was used", "was run twice", "made first", "in namespace theirs, after first.yaml"):
        assert words in outcome.text
    assert "stubbed customresourcedefinition" not in outcome.text


@pytest.mark.parametrize(
    ("own", "modes", "expected"),
    [("named", MODES, "named"), ("placeholder", ["OwnNamespace"], "sampled"), ("placeholder", MODES, "operator")],
)
def test_a_bundle_goes_where_it_says_and_its_deployment_is_the_operator(project, own, modes, expected):
    pod = operator(image="ko://example.test/cmd/op", **healthy(nodeSelector={"zone": "nowhere"}))
    examples = {"alm-examples": json.dumps([widget("w", namespace="sampled")])}
    described = csv(modes=modes, annotations=examples, install={"deployments": [pod]})
    described["metadata"]["namespace"] = own
    outcome = project.run(f"--audit-operator={write_bundle(project.path, described)}", "-k", "plain")
    (finding,) = outcome.results["plain-install", "default"]["findings"]
    assert (finding["subject"], finding["cause"]) == (f"deployment/op in namespace {expected}", "Unschedulable")
    assert "ko://example.test/cmd/op runs only once ko has built it" in "".join(
        outcome.results["plain-install", "default"]["notes"]
    )


def test_a_prerequisite_bundle_does_not_choose_the_operators_install_mode(project):
    first = csv(modes=["AllNamespaces"], install={"deployments": [operator("first")]})
    first["metadata"]["name"] = "first.v1.0.0"
    bundles = [write_bundle(project.path, item) for item in (first, csv(modes=["OwnNamespace"]))]
    outcome = project.run(*(f"--audit-operator={bundle}" for bundle in bundles), "-k", "plain")
    assert list(outcome.verdicts.values()) == ["verified"], outcome.text


def test_a_namesake_in_another_namespace_hides_nothing(project):
    stuck = deployment("a", namespace="one", nodeSelector={"zone": "nowhere"})
    pair = deployment("a", 2, namespace="two", affinity=apart_from_itself("a"))
    pair["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}}
    outcome = project.run(write_operator(project, stuck, pair), "-k", "single-node")
    (finding,) = outcome.results["single-node", "default"]["findings"]
    assert (finding["subject"], "2 replicas need 2 nodes" in finding["summary"]) == (
        "deployment/a in namespace two",
        True,
    )
    assert "maxSurge" not in finding["hint"]


def test_an_upgrade_and_an_uninstall(project):
    def release(labels):
        web = deployment("web")
        web["spec"]["selector"]["matchLabels"] = web["spec"]["template"]["metadata"]["labels"] = labels
        service = thing("Service", "hook", spec={"selector": {"app": "web"}, "ports": [{"port": 443}]})
        kept = webhook("kept", "hook", metadata={"annotations": {"helm.sh/resource-policy": "keep"}})
        project.write("chart/templates/all.yaml", yaml.safe_dump_all([web, service, kept]))

    project.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "web", "version": "1.0.0"})
    release({"app": "web"})
    for words in (["init"], ["add", "."], ["commit", "-m1"], ["tag", "v1"]):
        git(project.path, *words)
    audit = ["--audit-operator=chart", "--scenario-var=namespace=mine", "--audit-upgrade-from=v1", "-k"]
    assert project.run(*audit, "upgrade").verdicts == {("upgrade", "default"): "verified"}
    release({"app": "web", "version": "2"})
    assert findings(project.run(*audit, "upgrade or uninstall")) == {
        ("upgrade", "deployment/web", "Rejected"),
        ("uninstall", "mutatingwebhookconfiguration/kept", "Mismatch"),
    }
    assert "has no ref 'v0'" in project.run(*audit[:2], "--audit-upgrade-from=v0").text


OPERATOR = """
import time, uuid
from kubernetes import client, config

config.load_kube_config()
core, done = client.CoreV1Api(), set()
for request in (core.list_node, lambda: core.create_namespaced_secret("operator", {"metadata": {"name": "a"}})):
    try:
        request()
    except client.ApiException:
        pass
while True:
    for widget in client.CustomObjectsApi().list_cluster_custom_object("example.test", "v1", "widgets")["items"]:
        name, uid = widget["metadata"]["name"], widget["metadata"]["uid"]
        if uid not in done:
            done.add(uid)
            owner = {"apiVersion": "example.test/v1", "kind": "Widget", "name": name, "uid": uid, "controller": True}
            spec = {"nodeSelector": {"a": "b"}, "containers": [{"name": "main", "image": "example.test/operand:1"}]}
            metadata = {"name": uuid.uuid4().hex, "ownerReferences": [owner]}
            core.create_namespaced_pod(widget["metadata"]["namespace"], {"metadata": metadata, "spec": spec})
    time.sleep(0.2)
"""


def test_operands_are_known_by_their_owner_and_refused_requests_are_findings(project):
    rules = [{"apiGroups": ["", "example.test"], "resources": ["pods", "widgets"], "verbs": ["list", "create"]}]
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "op"}
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": "operator"}]
    audit = write_operator(
        project,
        widget_crd(),
        thing("ClusterRole", "op", f"{RBAC}/v1", rules=rules),
        thing("ClusterRoleBinding", "op", f"{RBAC}/v1", roleRef=role, subjects=subjects),
        deployment("op", image="example.test/op:1"),
    )
    project.write("run/operator_main.py", OPERATOR)
    images = {
        "example.test/op": {"run": ["${python}", "operator_main.py"], "platforms": ["linux/amd64", "linux/arm64"]}
    }
    project.write("run/images.yaml", images)
    project.write("sample.yaml", widget("first"))
    outcome = project.run(audit, "--audit-images=run/images.yaml", "--audit-sample=sample.yaml", "-k", "plain or arm64")
    plain = outcome.results["plain-install", "default"]
    assert [
        (f["workload"], f["audit"]["standing"], f["audit"]["file"], *f["audit"]["faults"]) for f in plain["findings"]
    ] == [
        ("serviceaccount/default", "failing", "operator.yaml", "create secrets"),
        ("pod of widget/first (main)", "failing", "sample.yaml", "lacks label a=b"),
        ("serviceaccount/default", "advisory", "operator.yaml", "list nodes"),
    ]
    assert outcome.verdicts["arm64-node", "default"] == "verified"
    assert "time ran out" not in outcome.text


def test_an_operator_that_panics_and_loops_fails_the_plain_install_and_the_other_shapes_go_on(project):
    loop = "while True: call('PATCH', CONFIG_MAPS + '/a', {'data': {}}); time.sleep(0.1)"
    binding, operator = scripted(f"print('Observed a panic: nil', flush=True); make('a')\n{loop}")
    binding["subjects"][0]["namespace"] = "operator"
    project.write("images.yaml", SCRIPTED)
    # The audit's own timeout would make this slow.
    project.write(
        "conftest.py", "from pytest_opregress.audit import composition\ncomposition.SECONDS_WITH_AN_OPERATOR = 8"
    )
    outcome = project.run(
        write_operator(project, binding, operator), "--audit-images=images.yaml", "-k", "plain or single"
    )
    found = [
        (f["cause"], f["workload"], f["audit"]["standing"])
        for f in outcome.results["plain-install", "default"]["findings"]
    ]
    assert found == [("Crashed", "deployment/op", "failing"), ("Looping", "deployment/op", "failing")]
    assert (outcome.results["single-node", "default"]["findings"], "allow" in outcome.text) == ([], False)


def test_a_rule_that_does_not_reach_the_workloads_has_not_judged_them(project):
    audit = write_operator(project, deployment("a", namespace="default"))
    outcome = project.run(audit, "--scenario-var=namespace=mine", "-k", "compute-quota or scc")
    assert [result["explanation"][:35] for result in outcome.results.values()] == [
        "not judged: its rule does not reach"
    ] * 2


def test_an_unknown_field_hides_nothing_and_a_budget_that_was_left_out_proves_nothing(project):
    old_budget = thing("PodDisruptionBudget", "a", "policy/v1beta1", spec={})
    audit = write_operator(project, deployment("a", container={"imagePulPolicy": "Never"}), old_budget)
    outcome = project.run(audit, "-k", "plain or windows or drain")
    assert findings(outcome) == {
        ("plain-install", "deployment/a", "Rejected"),
        ("windows-node", "deployment/a", "WrongNode"),
    }
    assert outcome.results["drain", "default"]["explanation"].startswith("not judged: poddisruptionbudget/a")


def test_shapes_that_leave_the_cluster_as_it_was_share_one_install_and_none_sees_anothers_node(project):
    agent = daemon_set("agent", **healthy(nodeSelector={"kubernetes.io/arch": "amd64"}))
    audit = write_operator(project, widget_crd(), widget("sample"), agent)
    outcome = project.run(audit, "-k", "plain or windows or arm64 or fargate or wiring or k3s or uninstall")
    assert findings(outcome) == {("windows-node", "daemonset/agent", "WrongNode")}, outcome.text
    installs = {name: result["steps"][0]["started"] for (name, _), result in outcome.results.items()}
    on_other_clusters = {name for name, started in installs.items() if started != installs["plain-install"]}
    assert on_other_clusters == {"arm64-node", "k3s-labels"}


def test_with_no_kustomization_the_default_samples_are_the_plainest_of_each_kind(project):
    audit = write_operator(project, deployment("op"), name="config/default/all.yaml")
    project.write("images.yaml", SCRIPTED)
    for name, obj in (
        ("widget", widget("a")),
        ("widget_with_tls", widget("b")),
        ("widgets_login", thing("Secret", "a")),
    ):
        project.write(f"config/samples/{name}.yaml", obj)
    assert project.run(audit, "--audit-images=images.yaml", "--audit-export=out", "-k", "plain").ret == 0
    steps = yaml.safe_load((project.path / "out/plain-install.scenario.yaml").read_text())["steps"]
    applied = [step["apply"]["path"] for step in steps if "apply" in step]
    assert applied == ["../config/samples/widgets_login.yaml", "../config/samples/widget.yaml"]


def test_a_charts_dependencies_are_built_for_all_the_shapes(project):
    chart = {"apiVersion": "v2", "version": "1.0.0"}
    dependency = {"name": "part", "version": "1.0.0", "repository": "file://../part"}
    project.write("chart/Chart.yaml", chart | {"name": "whole", "dependencies": [dependency]})
    project.write("part/Chart.yaml", chart | {"name": "part"})
    project.write("part/templates/web.yaml", deployment("web"))
    outcome = project.run("--audit-operator=chart", "-k", "plain or windows")
    assert findings(outcome) == {("windows-node", "deployment/web", "WrongNode")}
    assert not (project.path / "chart/charts").exists()
