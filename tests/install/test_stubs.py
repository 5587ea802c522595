"""Stubbed CRDs and volumes."""

import pytest
import yaml
from builders import deployment, pod, thing, widget, widget_crd
from claims import claim
from project import api_of, cluster_of, notes_of

from pytest_opregress.kube.resources import VOLUMES, Resource
from pytest_opregress.scenario.source_steps import Apply

WIDGETS = Resource("example.test/v1", "Widget", "widgets")


def status_of(cluster, name):
    return api_of(cluster).get(WIDGETS, "default", name).get("status")


def test_an_operator_and_the_steps_can_write_a_stubs_status(operator_cluster):
    api = api_of(operator_cluster)
    operator_cluster.apply([widget("a", status={"ready": False, "old": 1}), widget("b")], missing_crds="stub")
    assert status_of(operator_cluster, "a") == {"ready": False, "old": 1}
    operator_cluster.apply(widget("a", status={"ready": True}))
    assert status_of(operator_cluster, "a") == {"ready": True}
    operator_cluster.apply(widget("a"))
    assert not status_of(operator_cluster, "a")
    operator_cluster.patch("widget/a", {"spec": {"size": 2}, "status": {"size": 2}})
    operator_cluster.expect_object("widget/a", {"spec": {"size": 2}, "status": {"size": 2}})

    written = api.patch(WIDGETS, widget("b", namespace="default"), {"status": {"ready": True}}, "status")
    assert (written["status"], written["metadata"]["generation"]) == ({"ready": True}, 1)

    real = widget_crd()
    real["spec"]["versions"][0]["subresources"] = {"status": {}}
    operator_cluster.apply(real)
    operator_cluster.patch("widget/b", {"status": {"ready": False}})
    assert status_of(operator_cluster, "b") == {"ready": True}


@pytest.mark.parametrize("step", ["apply", "install"])
def test_a_stub_is_cluster_scoped_if_declared_or_named_so(operator_cluster, tmp_path, step):
    scopes = {"Gadget": False, "Gizmo": False, "ClusterPolicy": False, "Widget": True}
    file = tmp_path / "objects.yaml"
    file.write_text(yaml.safe_dump_all(thing(kind, "a", "example.test/v1") for kind in scopes))
    getattr(operator_cluster, step)(
        file, missing_crds="stub", cluster_scoped=["Gadget", "gizmo.example.test", "Widgit"]
    )
    discovery = cluster_of(operator_cluster).client.discovery
    assert {kind: discovery.find("example.test/v1", kind).namespaced for kind in scopes} == scopes
    operator_cluster.expect_object("gadget/a")
    warnings = [line for line in notes_of(operator_cluster).splitlines() if line.startswith("warning")]
    assert warnings == ["warning: `clusterScoped` names Widgit, but no such kind was stubbed or is served"]


def test_a_scope_needs_a_stub():
    with pytest.raises(ValueError, match="goes only with `missingCRDs: stub`"):
        Apply.model_validate({"objects": [widget("a")], "clusterScoped": "Widget"})


def test_a_stubbed_volume_never_gets_the_folder_of_an_earlier_one(operator_cluster):
    def stubbed_path():
        operator_cluster.apply([claim("data"), pod("a")], missing_volumes="stub")
        return api_of(operator_cluster).get(VOLUMES, None, "default.data")["spec"]["hostPath"]["path"]

    first = stubbed_path()
    assert stubbed_path() == first
    operator_cluster.delete("pvc/data")
    operator_cluster.delete("pv/default.data")
    assert stubbed_path() != first


def test_apply_adds_to_a_stubbed_secret(operator_cluster):
    env = [{"name": key.upper(), "valueFrom": {"secretKeyRef": {"name": "login", "key": key}}} for key in "ab"]
    operator_cluster.apply(deployment("web", container={"env": env}), missing_secrets="stub")
    operator_cluster.apply(thing("Secret", "login", stringData={"a": "given-value"}))
    operator_cluster.expect_object("secret/login", cel="has(self.data.a) && has(self.data.b)")
