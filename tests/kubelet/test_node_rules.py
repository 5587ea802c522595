"""The rules for nodes' conditions and lives that need no cluster."""

import random
from pathlib import Path

import pytest
import yaml
from builders import daemon_set, pod, workload
from fakes import FakeView, node, placed, stored

from pytest_opregress import leaves
from pytest_opregress.backends import local_servers as flags
from pytest_opregress.backends.kind import layout
from pytest_opregress.checks.silent_nodes import blame_silent_nodes
from pytest_opregress.cluster.forecast import foresee
from pytest_opregress.cluster.topology import WantedNode, taints_to_write, wanted_after
from pytest_opregress.errors import InputError
from pytest_opregress.install.validation import load_checked
from pytest_opregress.kube import node_conditions as rules
from pytest_opregress.kube.labels import Taint
from pytest_opregress.kube.node_conditions import CORDONED, NO_NETWORK, NOT_READY, OUT_OF_SERVICE, UNREACHABLE
from pytest_opregress.kubelet.nodes import MONITOR_SECONDS, status_conditions
from pytest_opregress.kubelet.probes import Probes
from pytest_opregress.programs.versions import DEFAULT
from pytest_opregress.results.findings import FindingState
from pytest_opregress.scenario.steps import ChangeNodes

DISK = "node.kubernetes.io/disk-pressure"


def settled(name, *keys, also=()):
    """A node with these conditions, as the controller leaves it."""
    made = node(name, taints=[taint.to_api() for taint in (*rules.derived_taints(keys, evicts=True), *also)])
    made["spec"]["unschedulable"] = CORDONED in keys
    made["status"]["conditions"] = status_conditions(keys)
    return made


@pytest.fixture
def load(tmp_path):
    def load_steps(*steps, nodes=({"name": "a"}, {"name": "b", "labels": {"pool": "b"}})):
        lines = [f"cluster: {{nodes: {yaml.safe_dump(list(nodes), default_flow_style=True, width=999).strip()}}}"]
        lines += ["steps:", *(f"  - {step}" for step in (*steps, "expect: {pods: all}"))]
        (file := tmp_path / "scenario.yaml").write_text("\n".join(lines))
        return load_checked(file, {})[0].content

    return load_steps


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (["nodes: {ready: false}"], "'select' is missing"),
        (["nodes: {select: a, remove: false}"], "changes nothing"),
        (["nodes: {select: a, add: {name: c}}"], "`select` does not go with `add`"),
        (["nodes: {select: a, remove: true, ready: false}"], "`ready` does not go with `remove`"),
        (["nodes: {add: {name: c, count: 0}}"], "adds no node"),
        (["nodes: {add: {name: c, lables: {}}}"], "did you mean 'labels'"),
        (["nodes: {add: {name: b}}"], "already a node group 'b'"),
        (["nodes: {add: {name: c}}", "nodes: {add: {name: c}}"], "already a node group 'c'"),
        (["nodes: {add: {name: c, count: 4999}}"], "5,001 nodes, past the limit"),
        (["nodes: {add: {name: c, labels: {beta.kubernetes.io/os: x}}}"], "copies the label kubernetes.io/os"),
        (["nodes: {select: b, remove: true}", "drain: b"], "'b' matches no node"),
        (["nodes: {select: pool=b, remove: true}", "drain: [a, b]"], "'b' matches no node"),
        (["drain: late"], "'late' matches no node"),
        ([f"nodes: {{select: a, ready: true, taints: ['{NOT_READY}:NoSchedule']}}"], "contradict"),
        ([f"nodes: {{select: a, ready: false, taints: ['{DISK}:NoSchedule']}}"], "contradict"),
        ([f"nodes: {{select: a, cordon: false, taints: ['{CORDONED}:NoSchedule']}}"], "contradict"),
        ([f"nodes: {{select: a, taints: ['{UNREACHABLE}:NoSchedule', '{NOT_READY}:NoExecute']}}"], "cannot also"),
    ],
)
def test_a_mistake_in_a_nodes_step_is_found_before_a_cluster_starts(load, steps, words):
    with pytest.raises(InputError) as caught:
        load(*steps)
    assert [(problem.line, words in problem.message) for problem in caught.value.problems] == [(2 + len(steps), True)]


def test_later_steps_can_name_an_added_group_and_reuse_a_removed_one(load):
    steps = ["nodes: {add: {name: c, labels: {x: z}}}", "drain: [a, c]", "drain: x=z"]
    assert len(load(*steps, "nodes: {select: a, remove: true}", "nodes: {add: {name: a}}", "drain: a").steps) == 7


def test_a_faulty_add_does_not_make_later_steps_look_wrong(load):
    with pytest.raises(InputError) as caught:
        load("nodes: {add: {name: c, role: boss}}", "drain: c")
    assert [problem.line for problem in caught.value.problems] == [3]


def test_kind_simulates_only_the_groups_that_need_it(load):
    groups = [{"name": name} for name in ("plain", "removed", "silenced", "pressed", "relabelled")]
    groups += [{"name": "cordoned", "taints": [f"{CORDONED}:NoSchedule"]}, {"name": "asked", "simulated": True}]
    content = load(
        "nodes: {select: plain, ready: true, taints: ['a:NoExecute']}",
        "nodes: {select: silenced, labels: {doomed: ''}}",
        "nodes: {select: doomed, ready: false}",
        "nodes: {select: kubernetes.io/hostname=removed-0, remove: true}",
        f"nodes: {{select: pressed, taints: ['{DISK}:NoSchedule']}}",
        "nodes: {select: relabelled, labels: {kubernetes.io/arch: s390x}}",
        nodes=[*groups, {"name": "starting", "taints": [f"{NOT_READY}:NoSchedule"]}],
    )
    cluster = foresee(content.cluster, leaves.platforms()[content.cluster.profile], content.steps)
    assert {group.name: layout.why_simulated(group, "amd64") for group in cluster.nodes} == {
        "plain": None,
        "cordoned": None,
        "removed": "a step removes nodes",
        "silenced": "a step makes nodes stop answering",
        "pressed": f"a step sets the condition of {DISK}",
        "relabelled": "a step changes an os or arch label",
        "asked": "it sets `simulated`",
        "starting": f"a real kubelet would clear the condition of {NOT_READY}",
    }


def test_both_backends_hurry_the_node_controller_alike():
    on_kind = {f"--{name}={value}" for name, value in layout.CONTROLLER_FLAGS.items()}
    assert (
        {f"--node-monitor-period={MONITOR_SECONDS}s"} < on_kind < set(flags.controller_manager_flags(Path(), DEFAULT))
    )


@pytest.mark.parametrize(
    ("before", "declared", "step", "after"),
    [
        ({DISK, NOT_READY, NO_NETWORK}, (), {"ready": False}, {UNREACHABLE, NO_NETWORK}),
        ({NOT_READY, DISK}, (), {"ready": True}, {DISK}),
        ({UNREACHABLE, CORDONED}, (), {"taints": []}, {UNREACHABLE, CORDONED}),
        ({UNREACHABLE, CORDONED}, (UNREACHABLE, CORDONED), {"taints": []}, set()),
        ({UNREACHABLE}, (), {"taints": [f"{NOT_READY}:NoExecute"]}, {NOT_READY}),
        ({CORDONED, DISK}, (CORDONED, DISK), {"cordon": False}, {DISK}),
        ({DISK}, (DISK,), {"labels": {"a": "b"}}, {DISK}),
    ],
)
def test_what_a_step_leaves_of_a_nodes_conditions(before, declared, step, after):
    change = ChangeNodes.model_validate({"select": "a", **step})
    taints = [Taint(key, "", "NoSchedule") for key in declared]
    assert wanted_after(change, settled("a-0", *before), taints).conditions == after


def test_any_conditions_are_read_back_as_they_were_written():
    chance, written = random.Random(13), [{"type": "KernelDeadlock", "status": "False"}]
    for _ in range(300):
        keys = {key for key in rules.CONDITIONS if chance.random() < 0.3}
        keys -= rules.NEED_AN_ANSWER if UNREACHABLE in keys else set()
        written = status_conditions(keys, written)
        assert rules.conditions_of({"status": {"conditions": written}}) == keys
        assert written[0]["type"] == "KernelDeadlock"


def test_a_new_list_of_taints_does_not_restart_an_eviction():
    evicting = {"key": UNREACHABLE, "effect": "NoExecute", "timeAdded": "earlier"}
    wanted = WantedNode({}, [Taint("a", "", "NoSchedule")], frozenset([UNREACHABLE]))
    present = [evicting, {"key": "old", "effect": "NoSchedule"}, {"key": DISK, "effect": "NoSchedule"}]
    assert taints_to_write(wanted, present) == [{"key": "a", "effect": "NoSchedule"}, evicting]


def test_every_difference_from_what_was_asked_is_named():
    wanted = WantedNode({"a": "b", "gone": None}, [Taint("t", "", "NoSchedule")], frozenset([DISK]))
    found = settled("a-0", CORDONED, also=[Taint("u", "", "NoSchedule")])
    found["metadata"]["labels"] = {"gone": "no", "other": "fine"}
    assert list(wanted.differences(found)) == [
        "a-0 lacks the label a=b",
        "a-0 has the label gone=no",
        "a-0 has the taint u:NoSchedule",
        "a-0 lacks the taint t:NoSchedule",
        f"a-0 has the condition of {CORDONED}",
        f"a-0 lacks the condition of {DISK}",
    ]


@pytest.mark.parametrize(
    ("key", "spec", "cause"),
    [
        (NOT_READY, {}, "NodeNotCovered"),
        (NO_NETWORK, {}, "NodeNotCovered"),
        (NO_NETWORK, {"hostNetwork": True}, "Missing"),
        (DISK, {}, "Missing"),
    ],
)
def test_a_daemon_set_wants_a_pod_only_where_its_controller_would_make_one(key, spec, cause):
    view = FakeView(stored(daemon_set("d", **spec), observedGeneration=1), nodes=[settled("a-0", key)])
    assert view.causes(pods="daemonset/d") == [cause]


def test_a_condition_does_not_pin_a_pod():
    view = FakeView(placed(pod("p"), on="a-0"), nodes=[settled("a-0"), settled("b-0", NOT_READY)])
    assert view.causes(pods="pod/p", nodes="a") == ["WrongNode"]


@pytest.mark.parametrize(
    ("also", "state"), [((), FindingState.STEADY), ([Taint(OUT_OF_SERVICE, "", "NoExecute")], FindingState.PENDING)]
)
def test_a_deleted_pod_waits_for_its_silent_node_unless_that_is_out_of_service(also, state):
    leaving = placed(pod("p"), on="a-0", ready=False)
    leaving["metadata"]["deletionTimestamp"] = "now"
    view = FakeView(leaving, nodes=[settled("a-0", UNREACHABLE, also=also), settled("b-0")])
    assert [finding.state for finding in blame_silent_nodes(view, view.check(pods="pod/p", count=0))] == [state]


def test_a_stateful_set_names_the_pod_that_it_cannot_replace():
    owner = stored(workload("StatefulSet", "s", extra={"replicas": 1}), observedGeneration=1)
    leaving = placed(pod("s-0"), on="a-0", owner=owner, ready=False)
    leaving["metadata"]["deletionTimestamp"] = "now"
    view = FakeView(owner, leaving, nodes=[settled("a-0", UNREACHABLE), settled("b-0")])
    (finding,) = blame_silent_nodes(view, view.check(pods="statefulset/s"))
    assert finding.details == ("pod s-0 stays Terminating: a-0 does not answer",)
    assert finding.state is FindingState.STEADY


def test_a_probe_does_not_fail_because_its_node_was_frozen():
    class FrozenInMidProbe:
        def probe(self, spec):
            probes.pause()
            return "timed out"

        def is_starved(self):
            return False

    probes = Probes({"livenessProbe": {"failureThreshold": 1}}, FrozenInMidProbe(), started=0)
    for now in (0, 10, 20):
        probes.try_those_due(now)
    assert (probes.killed_by, probes.complaints) == (None, [])
