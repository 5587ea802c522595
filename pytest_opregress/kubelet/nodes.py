"""Makes, changes and removes the nodes of one test, and reads them back."""

import ipaddress
import math
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from pytest_opregress.checks.rejections import refusal_as_finding
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.cluster.topology import (
    DEFAULT_ARCH,
    GROUP_ANNOTATION,
    PlannedNode,
    WantedNode,
    plan_group,
    taints_to_write,
    wanted_after,
)
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import STRATEGIC_PATCH, Api
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import Conflict
from pytest_opregress.kube.labels import Taint
from pytest_opregress.kube.node_conditions import (
    CONDITION_TAINTS,
    CONDITIONS,
    CORDONED,
    DOWN,
    NO_NETWORK,
    NOT_READY,
    PRESSURES,
    UNREACHABLE,
    are_all_down,
    conditions_of,
    derived_taints,
    has_derived_taints,
    is_derived_eviction,
    is_silent,
    taints_of,
)
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    dig,
    is_terminating,
    is_true,
    labels_of,
    maps,
    name_of,
    namespace_of,
    timestamp,
    uid_of,
)
from pytest_opregress.kube.resources import LEASES, NODES, PODS
from pytest_opregress.kube.watch import Watch
from pytest_opregress.kubelet.kubelet import Kubelet
from pytest_opregress.processes.threads import THREAD_PREFIX
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.cluster import MOST_NODES, NodeGroup
from pytest_opregress.scenario.steps import ChangeNodes

MONITOR_SECONDS = 1  # Both backends have the node lifecycle controller look at the nodes this often.
RETRY_SECONDS = 0.25  # That controller tries a conflicting write of taints again within 0.2 s.
_NODE_NETWORK = ipaddress.ip_network("240.0.0.0/5")  # The range is reserved, so it leads nowhere.
SETTLE_SECONDS = 60
MOST_NAMED = 5
_NOT_SIMULATED = {
    NOT_READY: "whatever keeps a not-ready node from starting pods",
    NO_NETWORK: "whatever keeps a node without a network from starting pods",
    **{key: f"the pods that a kubelet evicts under {kind}" for key, kind in PRESSURES.items()},
}
DISRUPTION_TARGET_SINCE = 26
LEASE_NAMESPACE = "kube-node-lease"


class ManagedNodes:
    """The nodes of one test, on either backend that makes its own clusters.

    It writes a node's conditions, and leaves their taints to the real controller.
    """

    def __init__(
        self,
        client: KubeClient,
        platform: Platform,
        kubelet: Kubelet,
        kubelet_port: int | None,
        real_names: Collection[str] = (),
        native_arch: str = DEFAULT_ARCH,
    ) -> None:
        """`kubelet_port` is where the API server finds the simulated nodes' logs, on its own loopback."""
        self._client, self._api, self._platform = client, client.api, platform
        self._kubelet, self._kubelet_port = kubelet, kubelet_port
        self._real_names, self._native_arch = real_names, native_arch
        self._declared: dict[str, list[Taint]] = {}  # by node: the condition taints that a list of `taints` gave it
        self._unverified: dict[str, WantedNode] = {}
        self._first_versions: set[str] = set()
        self._eviction_watch: Watch | None = None
        self._not_exercised: dict[str, None] = {}
        self.added_groups: list[str] = []
        self._has_collected_pods = False

    def start(self, planned: Sequence[PlannedNode]) -> None:
        """Register the simulated nodes, which the `Kubelet` already knows, and label and taint the real ones.

        A simulated node that is there already has been spared by the reset.
        """
        present = {name_of(node): node for node in self._api.items(NODES)}
        self._register([node for node in planned if node.name not in self._real_names], present)
        for node in planned:
            if node.name in self._real_names:
                self._adopt(node)
        asked, settled = {node.name for node in planned}, self._settle(is_alone=True)
        self._first_versions = _versions_of(settled)
        strays = [name for name in map(name_of, settled) if name not in asked]
        _raise_if_any(f"the node {name} was not asked for" for name in strays)
        if self._real_names or asked - present.keys():
            self._client.round_trips.await_controllers()  # The first pod must not be placed before all nodes are known.

    def have_changed(self) -> bool:
        """Whether anyone has made, changed or removed a node since `start`."""
        return _versions_of(self._api.items(NODES, metadata_only=True)) != self._first_versions

    def perform(
        self, step: ChangeNodes, nodes: list[Object], is_alone: bool, await_gone: Callable[[list[Object]], None]
    ) -> None:
        """See `Cluster.change_nodes`. Raises ExpectationFailed if admission refuses a change."""
        self._require_possible(step, nodes)
        if step.add:
            with refusal_as_finding({"kind": NODES.kind, "metadata": {"name": step.add.node_names[0]}}):
                self._add(step.add)
        elif step.remove:
            await_gone([node for node in nodes if is_terminating(self._remove(node) or {})])
            self._collect_pods(set(map(name_of, nodes)))
        else:
            for node in nodes:
                with refusal_as_finding(node):
                    self._change(node, step)
        silent = {name for name, wanted in self._unverified.items() if UNREACHABLE in wanted.conditions}
        _in_parallel(lambda pod: mark_not_ready(self._api, pod), pods_on(self._api, silent))
        self._settle(is_alone)
        self._client.round_trips.require(self._kubelet.has_caught_up, "the nodes that have returned")

    def _add(self, group: NodeGroup) -> None:
        present = self._api.items(NODES, metadata_only=True)
        if taken := set(group.node_names) & set(map(name_of, present)):
            raise HarnessError(f"there is already a node {min(taken)}: give the new group another name")
        if len(present) + group.count > MOST_NODES:
            raise HarnessError(f"that makes {len(present) + group.count:,} nodes, past the limit of {MOST_NODES:,}")
        planned = plan_group(group, self._platform, self._native_arch)
        self.added_groups.append(group.name)
        self._kubelet.add_nodes(planned)
        self._register(planned, {})
        for pod in pods_on(self._api, set(group.node_names)):  # These pods named their node before it existed.
            if not self._kubelet.find(pod):
                self._kubelet.observe(pod, is_gone=False)

    def _require_possible(self, step: ChangeNodes, nodes: Sequence[Object]) -> None:
        for node in nodes:
            if step.disruption and name_of(node) in self._real_names:
                raise HarnessError(
                    f"{name_of(node)} is a real node, and this step {step.disruption}, which takes a simulated one: "
                    f"set `simulated` to true in the node group {annotations_of(node).get(GROUP_ANNOTATION)}"
                )

    def _change(self, node: Object, step: ChangeNodes) -> None:
        self.stop()
        name, before = name_of(node), conditions_of(node)
        wanted = wanted_after(step, node, self._declared.get(name, ()))
        if name in self._real_names:  # A real node's conditions come from its own kubelet.
            wanted = WantedNode(wanted.labels, wanted.taints, (before - {CORDONED}) | (wanted.conditions & {CORDONED}))
        if UNREACHABLE in wanted.conditions:
            self._kubelet.silence(name)
        # The conditions come first, or the controller would take the new taints off again.
        if (wanted.conditions ^ before) - {CORDONED}:
            status = {"conditions": status_conditions(wanted.conditions, maps(node, "status", "conditions"))}
            node = self._api.patch(NODES, node, {"status": status}, "status") or node
        spec: Object = {"unschedulable": CORDONED in wanted.conditions}
        if wanted.taints is not None:
            spec["taints"] = taints_to_write(wanted, maps(node, "spec", "taints"))
        if written := self._api.patch(NODES, node, {"metadata": {"labels": wanted.labels}, "spec": spec}):
            self._note_written(written, wanted)
        declarable = set(wanted.conditions)  # The step's `ready` and `cordon` override the taints declared for them.
        if step.ready is not None:
            declarable -= DOWN
        if step.cordon is not None:
            declarable.discard(CORDONED)
        declared = self._declared.get(name, []) if step.taints is None else step.taints
        self._declared[name] = [taint for taint in declared if taint.key in declarable]
        if UNREACHABLE in before - wanted.conditions:
            self._kubelet.resume(name)

    def _remove(self, node: Object) -> Object | None:
        """Returns the node if a finalizer holds it."""
        self.stop()
        self._kubelet.silence(name_of(node))  # The programs on the node must not see its deletion.
        self._declared.pop(name_of(node), None)
        with refusal_as_finding(node):
            try:
                return self._api.delete(NODES, node)
            except HarnessError:
                if not is_silent(node):
                    self._kubelet.resume(name_of(node))
                raise

    def _collect_pods(self, removed: Collection[str]) -> None:
        self._has_collected_pods = True
        self._kubelet.kill_pods(removed)
        self._client.round_trips.await_controllers()  # The scheduler can bind pods to a node until it sees it removed.
        _in_parallel(lambda pod: collect_orphan(self._api, pod, self._client.version), pods_on(self._api, removed))
        leases = [{"metadata": {"name": name, "namespace": LEASE_NAMESPACE}} for name in removed]
        _in_parallel(lambda lease: self._api.delete(LEASES, lease), leases)

    def simulated(self) -> list[str]:
        collection = "the garbage collection of a removed node's pods, without its delay of 40 s or more"
        return [collection] if self._has_collected_pods else []

    def not_exercised(self) -> list[Note]:
        return [Note(NoteKind.NOT_EXERCISED, text) for text in self._not_exercised]

    def stop(self) -> None:
        if watch := self._eviction_watch:
            self._eviction_watch = None
            watch.stop()

    def _register(self, planned: Sequence[PlannedNode], spared: Mapping[str, Object]) -> None:
        def register(node: PlannedNode) -> None:
            wanted = WantedNode.planned(node)
            if UNREACHABLE in wanted.conditions:
                self._kubelet.silence(node.name)
            spec = self._first_spec(node, wanted)
            body = node_object(node, wanted.conditions, self._client.version, self._kubelet_port) | {"spec": spec}
            self._note_written(spared.get(node.name) or self._api.create(NODES, body), wanted)

        self.stop()
        _in_parallel(register, planned)

    def _adopt(self, node: PlannedNode) -> None:
        """Give a real node this test's labels and taints."""
        present, wanted = self._api.get(NODES, None, node.name) or {}, WantedNode.planned(node)
        metadata = {
            "labels": dict.fromkeys(labels_of(present)) | node.labels,
            "annotations": {GROUP_ANNOTATION: node.group.name},
        }
        changes = {"metadata": metadata, "spec": self._first_spec(node, wanted)}
        self._api.patch(NODES, {"metadata": {"name": node.name}}, changes)
        self._unverified[node.name] = wanted

    def _first_spec(self, node: PlannedNode, wanted: WantedNode) -> Object:
        self._declared[node.name] = [taint for taint in node.taints if taint.key in CONDITION_TAINTS]
        # The condition taints are written now, since the scheduler could place a pod before the controller adds them.
        implied = [taint.to_api() for taint in sorted(derived_taints(wanted.conditions, evicts=False), key=str)]
        return {"taints": taints_to_write(wanted, implied), "unschedulable": CORDONED in wanted.conditions}

    def _note_written(self, written: Object, wanted: WantedNode) -> None:
        """The server's answer shows what admission made of a write, and no operator can have changed it yet."""
        _raise_if_any(wanted.differences(written))
        self._unverified[name_of(written)] = wanted
        self._not_exercised |= {_NOT_SIMULATED[key]: None for key in sorted(wanted.conditions) if key in _NOT_SIMULATED}

    def _settle(self, is_alone: bool) -> list[Object]:
        """Returns all the nodes, once their taints agree with their conditions."""
        unverified, self._unverified = self._unverified, {}
        nodes = self._api.items(NODES)
        if are_all_down(nodes):
            self.stop()
            self._eviction_watch = Watch(self._api, NODES, self._keep_declared_evictions)
            if any(map(self._declares_eviction, nodes)):
                time.sleep(2 * MONITOR_SECONDS)  # The controller removes NoExecute taints once, on its next pass.
        elif sum(bool(conditions_of(node) & DOWN) for node in nodes) > 1:
            self._not_exercised["the limits on evicting from several nodes that are down at once"] = None
        left, deadline = math.inf, 0.0
        while unsettled := self._with_wrong_taints(nodes):
            if len(unsettled) < left:
                left, deadline = len(unsettled), time.monotonic() + SETTLE_SECONDS
            elif time.monotonic() > deadline:
                _raise_if_any(map(_describe_unsettled, unsettled))
            time.sleep(0.05 + len(nodes) / 2000)  # A long list is costly, and would slow the controller.
            nodes = self._api.items(NODES)
        if is_alone:
            found = {name_of(node): node for node in nodes}
            _raise_if_any(f"{name} is gone" for name in unverified if name not in found)
            _raise_if_any(fault for name, wanted in unverified.items() for fault in wanted.differences(found[name]))
        return nodes

    def _with_wrong_taints(self, nodes: list[Object]) -> list[Object]:
        evicts = not are_all_down(nodes)
        return [node for node in nodes if not has_derived_taints(node, evicts or self._declares_eviction(node))]

    def _declares_eviction(self, node: Object) -> bool:
        return any(map(is_derived_eviction, self._declared.get(name_of(node), ())))

    def _keep_declared_evictions(self, node: Object, is_gone: bool) -> None:
        """While all nodes are down, each has the NoExecute taint of its condition only if the test wrote it.

        The controller removes these taints when it notices that state and whenever it restarts, and can miss one.
        """
        declared = list(filter(is_derived_eviction, self._declared.get(name_of(node), ())))
        present = list(filter(is_derived_eviction, taints_of(node)))
        if not is_gone and "spec" in node and conditions_of(node) & DOWN and bool(declared) != bool(present):
            others = [item for item in maps(node, "spec", "taints") if not is_derived_eviction(Taint.from_api(item))]
            changes = {
                "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                "spec": {"taints": [*others, *(taint.to_api() for taint in declared)]},
            }
            with suppress(Conflict):  # The watch will bring the newer node.
                self._api.patch(NODES, node, changes)


def _versions_of(nodes: Iterable[Object]) -> set[str]:
    return {node["metadata"]["resourceVersion"] for node in nodes}


def _in_parallel(action: Callable[[Any], object], items: Iterable[object]) -> None:
    with ThreadPoolExecutor(4, THREAD_PREFIX) as pool:
        list(pool.map(action, items))


def _describe_unsettled(node: Object) -> str:
    taints, conditions = sorted(map(str, taints_of(node))), sorted(conditions_of(node))
    return f"after {SETTLE_SECONDS}s {name_of(node)} has the taints {taints} for the conditions of {conditions}"


def _raise_if_any(differences: Iterable[str]) -> None:
    if found := list(differences):
        more = f"; and {len(found) - MOST_NAMED} more" if len(found) > MOST_NAMED else ""
        raise HarnessError(
            f"the nodes differ from what the test asked for: {'; '.join(found[:MOST_NAMED])}{more}\n"
            "Ask only for labels and taints that Kubernetes and the test's admission leave alone"
        )


def pods_on(api: Api, names: Collection[str]) -> list[Object]:
    return [pod for pod in api.items(PODS) if pod["spec"].get("nodeName") in names] if names else []


def mark_not_ready(api: Api, pod: Object) -> None:
    """The node lifecycle controller does this only for a node whose silence it has timed itself."""
    if is_true(pod, "Ready"):
        _patch_status(api, pod, {"conditions": [_condition("Ready", "False")]})


def collect_orphan(api: Api, pod: Object, version: Version) -> None:
    """The pod garbage collector does this too, but only 40 to 80 s after the node has gone."""
    if dig(pod, "status", "phase") not in ("Succeeded", "Failed"):
        why = _condition("DisruptionTarget", "True", reason="DeletionByPodGC", message="PodGC: node no longer exists")
        conditions = {"conditions": [why]} if version.minor >= DISRUPTION_TARGET_SINCE else {}
        _patch_status(api, pod, {"phase": "Failed", **conditions})
    with suppress(Conflict):  # A StatefulSet has already made another of this name.
        api.delete(PODS, pod, gracePeriodSeconds=0, preconditions={"uid": uid_of(pod)})


def _condition(kind: str, status: str, **more: str) -> Object:
    return {"type": kind, "status": status, "lastTransitionTime": timestamp(), **more}


def _patch_status(api: Api, pod: Object, status: Object) -> None:
    path = PODS.path(namespace_of(pod), name_of(pod), "status")
    if uid_of(api.get(PODS, namespace_of(pod), name_of(pod)) or {}) == uid_of(pod):
        api.json_if_there("PATCH", path, {"status": status}, headers={"Content-Type": STRATEGIC_PATCH})


def status_conditions(taint_keys: Collection[str], present: Sequence[Object] = ()) -> list[Object]:
    """The node conditions that these taints stand for. Conditions of other types in `present` are kept."""
    by_type = {item["type"]: item for item in present}
    statuses = {**dict.fromkeys(PRESSURES.values(), "False"), "Ready": "True"}
    if UNREACHABLE in taint_keys:
        statuses = dict.fromkeys(statuses, "Unknown")
    if (network := CONDITIONS[NO_NETWORK][0]) in by_type:
        statuses[network] = "False"
    statuses |= dict(CONDITIONS[key] for key in sorted(taint_keys) if key in CONDITIONS)
    now = timestamp()
    for kind, status in statuses.items():
        if by_type.get(kind, {}).get("status") != status:
            times = {"lastHeartbeatTime": now, "lastTransitionTime": now}
            by_type[kind] = {"type": kind, "status": status, **_reason_fields(kind, status), **times}
    return list(by_type.values())


def _reason_fields(kind: str, status: str) -> dict[str, str]:
    if status == "Unknown":
        return {"reason": "NodeStatusUnknown", "message": "Kubelet stopped posting node status."}
    if kind == "Ready":
        return {"reason": "KubeletReady" if status == "True" else "KubeletNotReady"}
    return {}


def node_object(node: PlannedNode, taint_keys: Collection[str], version: Version, kubelet_port: int | None) -> Object:
    """The Node object, without its spec."""
    # An operator may copy a node's address into Endpoints, which refuse loopback.
    address = _NODE_NETWORK[zlib.crc32(node.name.encode()) % _NODE_NETWORK.num_addresses]
    own_address = {"type": "InternalIP", "address": str(address)}
    hostname = {"type": "Hostname", "address": "127.0.0.1"}
    return {
        "metadata": {"name": node.name, "labels": node.labels, "annotations": {GROUP_ANNOTATION: node.group.name}},
        "status": {
            "capacity": node.capacity,
            "allocatable": node.capacity,
            "conditions": status_conditions(taint_keys),
            # With an InternalIP, kind's network plugin would try to route to the node.
            "addresses": [own_address, hostname] if kubelet_port else [hostname],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port or 0}},
            "nodeInfo": {
                "operatingSystem": node.group.os,
                "architecture": node.arch,
                "kubeletVersion": f"v{version.known_or_first_release}",
                "containerRuntimeVersion": "simulated://1",
            },
        },
    }
