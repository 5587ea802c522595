"""The pure rules of the existing backend."""

import itertools
import json

import pytest
from builders import CONTROL_PLANE, widget
from fakes import NODES, node
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_opregress import leaves
from pytest_opregress.backends.existing import requirements as node_groups
from pytest_opregress.backends.existing.changes import difference, is_one_way, revert
from pytest_opregress.backends.existing.journal import RUN_LABEL
from pytest_opregress.backends.existing.requests import HttpRequest, Target, with_label
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.scenario.cluster import NodeGroup

KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.sampled_from(["x", "y", ["x"], ["x", "y"], []]), lambda inner: st.dictionaries(KEYS, inner), max_leaves=6
)
OBJECTS = st.dictionaries(KEYS, VALUES)


@settings(derandomize=True, deadline=None)
@given(st.lists(OBJECTS, min_size=2, max_size=4))
def test_changes_are_undone_in_reverse_and_another_writers_key_stays(states):
    current, conflicts = states[-1] | {"theirs": "z"}, []
    for before, after in reversed(list(itertools.pairwise(states))):
        current = revert(current, *difference(before, after), conflicts)
    assert (current, conflicts) == (states[0] | {"theirs": "z"}, [])


@pytest.mark.parametrize(
    ("before", "after", "current", "wanted", "conflicts"),
    [
        ({"a": 1}, {"a": 2}, {"a": 1}, {"a": 1}, []),  # The write never landed.
        ({"a": 1}, {"a": 2}, {"a": 3}, {"a": 3}, ["a"]),
        ({}, {"m": {"a": 1}}, {"m": {"a": 1, "b": 2}}, {"m": {"b": 2}}, []),
        ({"l": [1]}, {"l": [2]}, {"l": [2, 3]}, {"l": [3, 1]}, []),
        ({"l": [1]}, {"l": [2]}, {"l": [3]}, {"l": [3]}, ["l"]),
    ],
)
def test_what_others_have_changed_since_is_kept(before, after, current, wanted, conflicts):
    found = []
    assert (revert(current, *difference(before, after), found), found) == (wanted, conflicts)


@pytest.mark.parametrize(
    ("path", "parts"),
    [
        ("/api/v1/namespaces", ("namespaces", "", "", "")),
        ("/api/v1/namespaces/a", ("namespaces", "", "a", "")),
        ("/api/v1/namespaces/a/finalize", ("namespaces", "", "a", "finalize")),
        ("/api/v1/namespaces/a/%73ecrets/?limit=1", ("secrets", "a", "", "")),
        ("/api/v1/watch/namespaces/a/secrets/b", ("secrets", "a", "b", "")),
        ("/apis/apps/v1/namespaces/a/deployments/b/scale", ("deployments", "a", "b", "scale")),
        ("/api/v1/nodes/a/proxy/logs/b", ("nodes", "", "a", "proxy")),
        ("/api/v1/namespaces/a/pods/b:80/proxy/", ("pods", "a", "b", "proxy")),
        ("/api/v1/namespaces/a/pods/https:b:80/proxy/healthz", ("pods", "a", "b", "proxy")),
    ],
)
def test_a_path_is_read_as_the_server_reads_it(path, parts):
    target = Target.parse(path)
    assert (target.resource.plural, target.namespace, target.name, target.subresource) == parts


@pytest.mark.parametrize("path", ["/api/v1//secrets", "/api/v1/namespaces/a/../b/secrets", "@host/api"])
def test_an_unclear_path_is_refused(path):
    with pytest.raises(NotAllowed):
        Target.parse(path)


def test_a_deletion_is_never_taken_for_a_dry_run():
    assert [HttpRequest(method, "/a?dryRun=All", {}).is_dry_run for method in ("POST", "DELETE")] == [True, False]


def labelled(body, method="POST", live=None):
    return json.loads(with_label(HttpRequest(method, "/", {}, body), "run", live).body)


@pytest.mark.parametrize("body", [b'{"metadata": {"labels": {"a": "b"}}}', b"metadata:\n  labels: {a: b}"])
def test_a_label_joins_the_objects_own(body):
    assert labelled(body) == {"metadata": {"labels": {"a": "b", RUN_LABEL: "run"}}}


@pytest.mark.parametrize(
    "body",
    [
        b'{\n  "spec": {"rate": 1e-05, "at": "2024-01-02T03:04:05Z", "day": "2024-01-02", "mode": 288}\n}',
        b"spec: {rate: 1e-05, at: 2024-01-02T03:04:05Z, day: 2024-01-02, mode: 0440}",
    ],
)
def test_labelling_changes_no_value(body):
    assert labelled(body)["spec"] == {"rate": 0.00001, "at": "2024-01-02T03:04:05Z", "day": "2024-01-02", "mode": 288}


def test_a_patch_cannot_take_the_label_off():
    live = {"metadata": {"labels": {"a": "b", RUN_LABEL: "run"}}}
    assert labelled(b'{"metadata": {"labels": null}}', "PATCH", live) == {
        "metadata": {"labels": {"a": None, RUN_LABEL: "run"}}
    }
    replacing = b'[{"op": "replace", "path": "/metadata/labels", "value": {"c": "d"}}]'
    assert labelled(replacing, "PATCH", live)[0]["value"] == {"c": "d", RUN_LABEL: "run"}


@pytest.mark.parametrize(
    ("place", "rule", "refused"),
    [
        ((), "self.spec.size >= oldSelf.spec.size", {"size"}),
        (("spec",), "!has(oldSelf.name) || has(self.name)", {"name"}),
        (("spec",), "oldSelf.?name.orValue('') in ['', self.name]", {"name"}),
        (("spec",), "self.size() >= oldSelf.size()", {"name", "size"}),
        (("spec", "size"), "self >= oldSelf", {"size"}),
        (("spec", "size"), "self >= 1", set()),
    ],
)
def test_a_custom_field_is_one_way_if_a_rule_compares_it_with_its_old_value(place, rule, refused):
    schema = ruled = {"properties": {"spec": {"properties": {"size": {}, "name": {}}}}}
    schema["x-kubernetes-group-version-kind"] = [{"group": "example.test", "version": "v1", "kind": "Widget"}]
    for key in place:
        ruled = ruled["properties"][key]
    ruled["x-kubernetes-validations"] = [{"rule": rule}]
    openapi = {"components": {"schemas": {"test.example.v1.Widget": schema}}}
    assert {
        name for name in ("size", "name") if is_one_way(widget("a"), widget("a"), ("spec", name), openapi)
    } == refused


def matched(groups, nodes):
    linux = {"kubernetes.io/os": "linux"}
    nodes = [item | {"metadata": item["metadata"] | {"labels": linux | item["metadata"]["labels"]}} for item in nodes]
    return node_groups.match_groups(
        list(map(NodeGroup.model_validate, groups)), nodes, leaves.platforms()["kubernetes"]
    )


def test_groups_that_are_alike_share_the_nodes():
    found = matched([{"name": "a"}, {"name": "b"}, {"name": "c", "role": "control-plane"}], NODES)
    assert (found.groups, found.differences) == ({"control-plane-0": "c", "worker-0": "a", "worker-1": "b"}, [])


@pytest.mark.parametrize(
    ("groups", "nodes", "commands"),
    [
        ([{"name": "a", "count": 3}], NODES[1:], [""]),
        ([{"name": "a"}], NODES[1:], [""]),
        ([{"name": "a", "count": 2, "capacity": {"cpu": "8000m"}}], NODES[1:], []),
        ([{"name": "a", "count": 2, "arch": "arm64"}], NODES[1:], ["", ""]),
        (
            [{"name": "a", "count": 2}],
            NODES,
            [
                f"kubectl label node control-plane-0 {CONTROL_PLANE}-",
                f"kubectl taint node control-plane-0 {CONTROL_PLANE}:NoSchedule-",
            ],
        ),
        (
            [{"name": "a", "labels": {"gpu": "1"}}, {"name": "b"}],
            [node("a-0", {"gpu": "1"}), node("a-1", {"gpu": "1"})],
            ["kubectl label node a-1 gpu-"],
        ),
    ],
)
def test_each_difference_comes_with_its_command_if_there_is_one(groups, nodes, commands):
    assert [item.command for item in matched(groups, nodes).differences] == commands
