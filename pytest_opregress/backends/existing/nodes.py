"""The real nodes of someone's cluster, whose labels, taints and cordon a test may borrow."""

from collections.abc import Collection, Sequence

from pytest_opregress.backends.existing.requirements import why_impossible
from pytest_opregress.backends.interface import Access
from pytest_opregress.cluster.node_changes import taints_to_write, wanted_after
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.node_conditions import CORDONED, conditions_of, taints_of
from pytest_opregress.kube.objects import Object, maps, name_of
from pytest_opregress.kube.resources import NODES
from pytest_opregress.scenario.cluster import NodeGroup
from pytest_opregress.scenario.steps import ChangeNodes


class ExistingNodes:
    """The existing backend's `Nodes`."""

    def __init__(self, client: KubeClient, access: Access) -> None:
        self._client, self._access = client, access
        self._changed: set[str] = set()

    def require_possible(self, step: ChangeNodes, nodes: Sequence[Object]) -> None:
        if reason := why_impossible(step):
            raise NotAllowed(f"this step {reason}")

    def add(self, group: NodeGroup) -> None:
        raise NotAllowed("a test cannot add nodes")

    def change(self, node: Object, step: ChangeNodes) -> None:
        wanted = wanted_after(step, node, ())
        spec: Object = {"unschedulable": CORDONED in wanted.conditions}
        if wanted.taints is not None:
            spec["taints"] = taints_to_write(wanted, maps(node, "spec", "taints"))
        self._access.patch(NODES, node, {"metadata": {"labels": dict(wanted.labels)}, "spec": spec})
        self._changed.add(name_of(node))

    def remove(self, node: Object) -> Object | None:
        raise NotAllowed("a test cannot remove nodes")

    def collect_pods(self, removed: Collection[str]) -> None:
        """No node is ever removed."""

    def settle(self, is_alone: bool) -> None:
        def have_settled() -> bool:
            nodes = [node for node in self._client.api.items(NODES) if name_of(node) in self._changed]
            return all((CORDONED in conditions_of(n)) == any(t.key == CORDONED for t in taints_of(n)) for n in nodes)

        self._client.round_trips.require(have_settled, "the nodes' taints to follow their cordons")
