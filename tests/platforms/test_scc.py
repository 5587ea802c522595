"""SCC admission on a live cluster. The rules are tested in test_scc_rules.py and against OpenShift's library."""

import json
import subprocess

import pytest
from builders import daemon_set, deployment, failure, job, pod, thing
from project import api_of, notes_of

from pytest_opregress.kube.errors import Forbidden
from pytest_opregress.kube.resources import PODS
from pytest_opregress.platforms.openshift.scc.hooks import PodAdmission

pytestmark = pytest.mark.operator_cluster(profile="openshift-4", namespace="app", nodes=[{"name": "worker"}])
RBAC = "rbac.authorization.k8s.io"
FIXED_USER = {"securityContext": {"runAsUser": 1500}}
HOST_PATH = {"volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}]}


def scc(name, **fields):
    strategies = {"runAsUser": {"type": "RunAsAny"}, "seLinuxContext": {"type": "MustRunAs"}}
    return thing("SecurityContextConstraints", name, "security.openshift.io/v1", **strategies | fields)


def binding(role, subject=None, kind="ClusterRole", namespace="app"):
    subjects = [subject or {"kind": "ServiceAccount", "name": "default", "namespace": "app"}]
    reference = {"apiGroup": RBAC, "kind": kind, "name": role}
    name = role.replace(":", "-")
    return thing("RoleBinding", name, f"{RBAC}/v1", namespace=namespace, roleRef=reference, subjects=subjects)


def role(name, *rules):
    listed = [{"apiGroups": [group], "resources": [resource], "verbs": [verb]} for group, resource, verb in rules]
    return thing("Role", name, f"{RBAC}/v1", rules=listed)


def read(operator_cluster, *words):
    return json.loads(operator_cluster.kubectl("get", *words, "--namespace=app", "--output=json"))


def under(name):
    return f'self.metadata.annotations["openshift.io/scc"] == "{name}"'


def test_a_plain_pod_gets_the_ids_of_its_namespace_and_the_service_ca(operator_cluster):
    operator_cluster.apply(objects=[deployment("web")])
    operator_cluster.expect_pods("deployment/web", cel=under("restricted-v2"))
    first = int(
        read(operator_cluster, "namespace/app")["metadata"]["annotations"]["openshift.io/sa.scc.uid-range"][:-6]
    )
    spec = read(operator_cluster, "pods")["items"][0]["spec"]
    assert spec["containers"][0]["securityContext"]["runAsUser"] == spec["securityContext"]["fsGroup"] == first > 10**9
    assert json.dumps(spec["volumes"]).count("openshift-service-ca.crt") == 1
    assert "OpenShift 4.21" in operator_cluster._execution.draft.stand_ins[0]
    assert notes_of(operator_cluster) == ""


def test_a_refusal_has_openshifts_words_and_the_grant_of_its_hint_ends_it(operator_cluster):
    operator_cluster.apply(objects=[deployment("web", container=FIXED_USER)])
    (finding,) = failure(operator_cluster.expect_pods, "deployment/web").findings
    assert finding.cause == "Rejected"
    assert finding.message.startswith('pods "web-')
    assert "opregress" not in finding.message
    assert "restricted-v2: .containers[0].runAsUser: Invalid value: 1500: must be in the ranges: [1" in finding.message
    assert "not usable" in finding.message
    assert "not usable" not in finding.brief
    assert "`use` the SCC nonroot-v2" in finding.hint
    operator_cluster.apply(objects=[binding("system:openshift:scc:nonroot-v2")])
    operator_cluster.expect_pods("deployment/web", cel=under("nonroot-v2"))


def test_a_pod_that_is_changed_after_its_admission_names_the_scc_that_it_had(operator_cluster):
    operator_cluster.apply(objects=[deployment("web")])
    assert "the SCC restricted-v2 admitted the pod" in str(
        failure(operator_cluster.expect_pods, "all", cel="self.spec.hostname == 'a'")
    )
    (admitted,) = read(operator_cluster, "pods")["items"]
    admitted["spec"]["containers"].append({"name": "injected", "image": "a", **FIXED_USER})
    _, validation = PodAdmission(api_of(operator_cluster), 21).hooks()
    denial = validation.decide({"namespace": "app", "object": admitted, "userInfo": {"username": "nobody"}})
    assert denial.hint.startswith("the SCC restricted-v2 admitted the pod, and then a mutating webhook")


def test_a_grant_counts_only_in_its_namespace_and_for_its_account(operator_cluster):
    other = {"kind": "ServiceAccount", "name": "other", "namespace": "app"}
    grants = [
        binding("system:openshift:scc:privileged", namespace="default"),
        binding("system:openshift:scc:hostaccess", other),
    ]
    operator_cluster.apply(objects=[*grants, daemon_set("agent", **HOST_PATH), job("once", **HOST_PATH)])
    findings = failure(operator_cluster.expect_pods, "all", state=["Running", "Succeeded"]).findings
    assert ["hostPath volumes are not allowed" in finding.message for finding in findings] == [True, True]


def test_an_scc_of_the_users_is_completed_and_in_force_before_the_workloads_beside_it(operator_cluster):
    own = scc("own", priority=5, allowHostDirVolumePlugin=True, users=["system:serviceaccount:app:default"])
    operator_cluster.apply(objects=[deployment("web"), daemon_set("agent", **HOST_PATH), own])
    operator_cluster.expect_pods("all", cel=under("own"))
    operator_cluster.expect_object("scc/own", matches={"fsGroup": {"type": "RunAsAny"}, "volumes": ["*"]})
    operator_cluster.apply(objects=[scc("bad", runAsUser={"type": "Whoever"})], refused="runAsUser")


def test_the_requesters_rights_count_and_an_administrators_are_pointed_out(operator_cluster):
    operator_cluster.apply(objects=[pod("bare", container=FIXED_USER)])
    operator_cluster.expect_pods("pod/bare", cel=under("anyuid"))
    assert "warning: pod/bare: it got the SCC anyuid by the rights of the user" in notes_of(operator_cluster)

    maker = {"kind": "ServiceAccount", "name": "maker", "namespace": "app"}
    operator_cluster.apply(objects=[role("pods", ("", "pods", "create")), binding("pods", maker, "Role")])

    def make():
        headers = {"Impersonate-User": "system:serviceaccount:app:maker"}
        return api_of(operator_cluster).json(
            "POST", PODS.path("app"), pod("made", container=FIXED_USER), headers=headers
        )

    with pytest.raises(Forbidden, match="security context constraint"):
        make()
    operator_cluster.apply(objects=[binding("system:openshift:scc:nonroot", maker)])
    assert make()["metadata"]["annotations"]["openshift.io/scc"] == "nonroot"


def test_a_pod_is_judged_again_when_it_is_changed(operator_cluster):
    required = {"metadata": {"annotations": {"openshift.io/required-scc": "privileged"}}}
    operator_cluster.apply(objects=[pod("bare")])
    operator_cluster.patch("pod/bare", merge={"metadata": {"labels": {"a": "b"}}})
    operator_cluster.patch("pod/bare", merge=required, refused="required-scc")


def test_an_exempt_namespace_takes_anything_and_the_result_says_so(project):
    steps = [{"apply": {"objects": [deployment("web", container=FIXED_USER)]}}, {"expect": {"pods": "all"}}]
    project.scenario("exempt", *steps, cluster={"profile": "openshift-4"})
    project.scenario("older", *steps, cluster={"profile": "openshift"}, namespace="app")
    outcome = project.run("scenarios")
    assert set(outcome.verdicts.values()) == {"verified"}
    assert "warning: no SCC judged the pods in default" in outcome.text
    assert "not exercised: OpenShift's SCCs" in str([result["notes"] for result in outcome.results.values()])


def test_blocking_an_owners_deletion_takes_the_right_to_its_finalizers(operator_cluster, tmp_path):
    owner = {"apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": "1", "blockOwnerDeletion": True}
    (file := tmp_path / "owned.json").write_text(
        json.dumps(thing("ConfigMap", "owned", metadata={"ownerReferences": [owner]}))
    )
    create = ("create", "--validate=false", "--as=op", "--namespace=app", f"--filename={file}")
    user = {"kind": "User", "name": "op"}
    operator_cluster.apply(objects=[role("maps", ("", "configmaps", "create")), binding("maps", user, "Role")])
    with pytest.raises(subprocess.CalledProcessError, match="cannot set blockOwnerDeletion"):
        operator_cluster.kubectl(*create)
    operator_cluster.apply(
        objects=[role("owners", ("", "secrets/finalizers", "update")), binding("owners", user, "Role")]
    )
    assert "created" in operator_cluster.kubectl(*create)


def test_a_fault_in_a_hook_is_no_refusal(project):
    project.write(
        "conftest.py",
        """
        from pytest_opregress.platforms.openshift.scc import admission
        admission.admit = lambda *_: 1 / 0
    """,
    )
    steps = [{"apply": {"objects": [deployment("web")]}}, {"expect": {"pods": "all"}}]
    variants = {"buggy": {"symptom": {"cause": "Rejected"}}}
    project.scenario("a", *steps, cluster={"profile": "openshift-4"}, namespace="app", variants=variants)
    (result,) = project.run("scenarios").results.values()
    assert (result["verdict"], "ZeroDivisionError" in result["explanation"]) == ("error", True)
