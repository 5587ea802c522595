"""`install` and `uninstall` against the bare programs: the same outcome of each step, and the same objects left."""

import json
import re
import subprocess

import pytest
from builders import deployment, thing, widget, widget_crd
from charts import as_hook, chart, hook_job, told, write_objects
from project import FIXTURES, REPOSITORY, cluster_of, eventually
from registry import PROGRAMS

from pytest_opregress import ExpectationFailed
from pytest_opregress.live.environment import command_environment

KINDS = "cm,secrets,sa,svc,deploy,jobs,roles,rolebindings,clusterroles,clusterrolebindings,crd"
NAMESPACE = "compared"
pytestmark = [pytest.mark.slow, pytest.mark.operator_cluster(namespace=NAMESPACE, addons=["cert-manager"])]


def selecting(label):
    obj = deployment("web")
    obj["spec"]["selector"]["matchLabels"] = obj["spec"]["template"]["metadata"]["labels"] = {"release": label}
    return obj


def lifecycle(folder):
    kept = thing("ConfigMap", "kept", metadata={"annotations": {"helm.sh/resource-policy": "keep"}})
    hooks = [hook_job("always", "pre-install,pre-upgrade"), as_hook(thing("ConfigMap", "bye"), "post-delete")]
    facts = told(upgrade=".Release.IsUpgrade", earlier='(lookup "v1" "ConfigMap" .Release.Namespace "dropped").kind')
    old = chart(folder / "old", *hooks, facts, kept, thing("ConfigMap", "dropped"), deployment("web"))
    return [old, chart(folder / "new", *hooks, facts, kept, deployment("web", replicas=2), crds=[widget_crd()])]


def refused_upgrades(folder):
    return [
        chart(folder / "first", selecting("a")),
        chart(folder / "selector", selecting("b"), thing("ConfigMap", "beside")),
        chart(folder / "typo", selecting("a") | {"spek": {}}),
        chart(folder / "nameless", selecting("a"), "{apiVersion: v1, kind: ConfigMap}"),
        chart(folder / "twice", selecting("a"), "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, name: b}"),
        chart(folder / "list", {"apiVersion": "v1", "kind": "List", "items": [selecting("a")]}),
    ]


def manifests(folder):
    return [
        write_objects(folder / "first.yaml", selecting("a"), thing("ConfigMap", "dropped", data={"a": "1"})),
        write_objects(folder / "together.yaml", widget_crd(), widget("a"), thing("ConfigMap", "dropped")),
        write_objects(folder / "refused.yaml", selecting("b"), thing("ConfigMap", "big", data={"a": "x" * 300_000})),
        write_objects(folder / "last.yaml", selecting("a"), widget("a")),
    ]


CASES = {
    "lifecycle": (lifecycle, [True, True, True]),
    "refused-upgrades": (refused_upgrades, [True, False, False, False, True, True, True]),
    "fixture": (lambda _: [FIXTURES / "chart"], [True, True]),
    "manifests": (manifests, [True, False, False, True, True]),
    "built-in": (lambda _: [REPOSITORY / "scenarios/descheduler-missing-asset/manifests"] * 2, [False, True, True]),
    "kustomization": (lambda _: [REPOSITORY / "examples/go-operator/config/default"], [True, True]),
}


def is_chart(path):
    return (path / "Chart.yaml").exists()


def objects_in(cluster):
    found = {}
    for obj in json.loads(cluster.kubectl("get", KINDS, "-A", "-o=json"))["items"]:
        metadata = obj["metadata"]
        is_ours = "opregress" in metadata["name"] or obj.get("type") == "kubernetes.io/tls"
        is_record = obj.get("type") == "helm.sh/release.v1"
        content = {key: value for key, value in obj.items() if key not in ("metadata", "status")}
        kept = (
            metadata["labels"]["status"]
            if is_record
            else [content, metadata.get("labels"), metadata.get("annotations")]
        )
        text = re.sub(r"[0-9a-f-]{36}|127\.96\.[\d.]+", "*", json.dumps(kept, sort_keys=True))
        if not metadata["name"].startswith(("system:", "kube-root-ca", "default")) and not is_ours:
            found[obj["kind"], metadata.get("namespace"), metadata["name"]] = re.sub(
                r', "deployment.kub[^,}]*', "", text
            )
    return found


def through_the_plugin(cluster, path, removes):
    try:
        cluster.uninstall("a") if removes else cluster.install(path, release="a")
    except ExpectationFailed:
        return False
    return True


def through_the_program(cluster, path, removes):
    if is_chart(path):
        words = [PROGRAMS.path("helm"), *(["uninstall", "a"] if removes else ["upgrade", "--install", "a", path])]
        words += ["-n", NAMESPACE]
    else:
        cluster.kubectl("config", "set-context", "--current", "--namespace", NAMESPACE)
        verb = ["delete", "--ignore-not-found"] if removes else ["apply"]
        words = [PROGRAMS.path("kubectl"), *verb, "-k" if (path / "kustomization.yaml").exists() else "-f", path]
    return subprocess.run(words, env=command_environment(cluster_of(cluster))).returncode == 0


def history(cluster, paths, perform):
    """The outcome of each step and the objects after it. Then it clears away what the steps left."""
    before, steps = objects_in(cluster), []
    for path, removes in [*((path, False) for path in paths), (paths[-1], True)]:
        has_passed = perform(cluster, path, removes)
        cluster_of(cluster).client.round_trips.await_controllers()
        steps.append((has_passed, {key: value for key, value in objects_in(cluster).items() if key not in before}))
    for kind, namespace, name in steps[-1][1]:
        cluster.kubectl("delete", kind, name, f"--namespace={namespace}")
    eventually(lambda: objects_in(cluster).keys() == before.keys())
    return steps


@pytest.mark.parametrize("case", CASES)
@pytest.mark.exhaustive
def test_install_does_what_the_bare_program_does(operator_cluster, tmp_path, monkeypatch, case):
    monkeypatch.setenv("HELM_CACHE_HOME", str(tmp_path / "cache"))
    make, outcomes = CASES[case]
    paths = make(tmp_path)
    bare, ours = (history(operator_cluster, paths, perform) for perform in (through_the_program, through_the_plugin))
    assert [has_passed for has_passed, _ in bare] == outcomes
    for own, theirs in zip(ours, bare, strict=True):
        assert own == theirs
    assert bare[0][1], "the first step left something to compare"
