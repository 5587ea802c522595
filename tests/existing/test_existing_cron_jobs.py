"""On someone's cluster, a CronJob's pod is judged by the Job controller's rights, and not by the user's."""

import json

import pytest
from builders import apply, cron_job, expect, thing
from project import api_of

from pytest_opregress.platforms.openshift.scc import admission
from pytest_opregress.platforms.openshift.scc import cluster_objects as scc_grants

pytestmark = [pytest.mark.slow, pytest.mark.own_planes]

RBAC = "rbac.authorization.k8s.io"
AS_ROOT = {"securityContext": {"runAsUser": 0}}
# Each has its pod's settings, and the SCC that a controller's request would get.
CRON_JOBS = {
    "ordinary": ({}, "restricted-v2"),
    "root": (AS_ROOT, None),
    "granted-root": ({**AS_ROOT, "serviceAccountName": "granted"}, "anyuid"),
    "granted-nonroot": ({"securityContext": {"runAsUser": 7}, "serviceAccountName": "nonroot"}, "nonroot-v2"),
}


def binding(kind, account, role):
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": "team"}]
    reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    grant = thing(kind, f"{account}-{role}", f"{RBAC}/v1", roleRef=reference, subjects=subjects)
    return [thing("ServiceAccount", account), grant]


@pytest.fixture
def run_as(operator_cluster, project, monkeypatch):
    """Runs the scenarios as an account that may read the nodes, and has these roles in the namespace `team`."""
    monkeypatch.setattr(scc_grants, "AS_A_CONTROLLER", "unknown to a real OpenShift")
    api = api_of(operator_cluster)
    rule = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"]}
    for objects in [
        [thing("ClusterRole", "nodes", f"{RBAC}/v1", rules=[rule]), *binding("ClusterRoleBinding", "tester", "nodes")],
        binding("RoleBinding", "granted", "system:openshift:scc:anyuid"),
        binding("RoleBinding", "nonroot", "system:openshift:scc:nonroot-v2"),
    ]:
        operator_cluster.apply(objects, namespace="team")

    def run(*roles, kind="RoleBinding", user=None, names=tuple(CRON_JOBS)):
        for role in roles:
            operator_cluster.apply(binding(kind, "tester", role), namespace="team")
        for name in names:
            settings, scc = CRON_JOBS[name]
            made = cron_job(name, **settings) | {"metadata": {"name": name}}
            has_scc = {"cel": f"self.metadata.annotations['openshift.io/scc'] == '{scc}'"} if scc else {}
            check = expect(pods="all", **has_scc)
            project.scenario(name, apply(made), check | {"timeout": 3}, namespace="team")
        token = api.json("POST", "/api/v1/namespaces/team/serviceaccounts/tester/token", {"spec": {}})
        document = json.loads(api.endpoint.kubeconfig("team"))
        document["users"][0]["user"] = user or {"token": token["status"]["token"]}
        outcome = project.run("--cluster-backend=existing", f"--cluster-kubeconfig={project.write('config', document)}")
        return {name: result for (name, _), result in outcome.results.items()}

    return run


def verdicts(results):
    return {name: result["cause"] or result["verdict"] for name, result in results.items()}


@pytest.mark.operator_cluster(profile="openshift-4")
def test_an_administrators_sccs_do_not_count(run_as):
    results = run_as("cluster-admin", kind="ClusterRoleBinding")
    assert verdicts(results) == dict.fromkeys(CRON_JOBS, "verified") | {"root": "Rejected"}
    assert "runAsUser" in results["root"]["explanation"]


@pytest.mark.operator_cluster(profile="openshift-4")
def test_without_impersonation_only_the_accounts_sccs_pass(run_as, monkeypatch):
    """As before 4.20, the pod does not say whose right admitted it."""
    monkeypatch.setattr(admission, "SUBJECT_TYPE", "example.test/unused")
    results = run_as("admin", "system:openshift:scc:anyuid")
    assert verdicts(results) == dict.fromkeys(CRON_JOBS, "verified") | {"root": "error"}
    assert "admitted under the SCC anyuid, which you may use" in results["root"]["explanation"]


@pytest.mark.operator_cluster(profile="openshift-4")
def test_a_kubeconfig_with_as_does_not_pass_a_root_pod(run_as, operator_cluster):
    user = {"token": api_of(operator_cluster).endpoint.token, "as": "admin", "as-groups": ["system:masters"]}
    results = run_as(user=user, names=["granted-root", "root"])
    assert verdicts(results) == {"granted-root": "verified", "root": "error"}


def test_on_kubernetes_namespace_rights_are_enough(run_as):
    (result,) = run_as("edit", names=["root"]).values()
    assert result["verdict"] == "verified"
    assert [note for note in result["notes"] if "review" in note] == []
