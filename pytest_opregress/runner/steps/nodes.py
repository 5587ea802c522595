"""The `nodes` step."""

from collections.abc import Callable, Collection
from functools import partial

from pytest_opregress.checks.deletion import stuck_deletions
from pytest_opregress.checks.pods import require_nodes
from pytest_opregress.checks.view import View
from pytest_opregress.kube.node_conditions import taints_of
from pytest_opregress.kube.objects import Object, dig, is_terminating, is_true, maps, name_of, namespace_of, uid_of
from pytest_opregress.kube.placement import seconds_until_eviction
from pytest_opregress.kube.resources import ENDPOINTS, NODES, PODS, SERVICES
from pytest_opregress.live.barriers import await_kinds_seen
from pytest_opregress.live.context import StepContext
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.steps import ChangeNodes
from pytest_opregress.verdict.policy import Goal

# The test's own admission can keep a controller from acting for good, which is for an expectation to find.
REACTION_SECONDS = 20


def perform(context: StepContext, step: ChangeNodes) -> None:
    view = context.view()
    is_alone = not (view.running_programs() or context.waiter.has_own_program())
    nodes = require_nodes(view, step.select) if step.select else []
    context.cluster.change_nodes(step, nodes, is_alone, partial(_await_gone, context))
    if step.remove or step.ready is not None or step.taints is not None:
        _await_evictions(context)
        _await_endpoints(context, set(map(name_of, nodes)))
    await_kinds_seen(context, {NODES.kind})


def _await_gone(context: StepContext, nodes: list[Object]) -> None:
    if places := [(NODES, "", name_of(node)) for node in nodes]:
        context.wait(Goal("the nodes to go", partial(stuck_deletions, places=places), context.timeout))


def _await_evictions(context: StepContext) -> None:
    """Wait for the evictions that are due at once. Only an expectation waits for a timed toleration to end."""
    view = context.view()
    evicting = {
        name_of(node): node for node in view.items(NODES) if any(t.effect == "NoExecute" for t in taints_of(node))
    }

    def is_due(pod: Object) -> bool:
        node = evicting.get(pod["spec"].get("nodeName", ""))
        seconds = seconds_until_eviction(pod["spec"], node) if node else None
        return seconds is not None and seconds <= 0 and not is_terminating(pod)

    def are_evicted() -> bool:
        return not any(uid_of(pod) in due for pod in context.view().items(PODS) if not is_terminating(pod))

    if evicting and (due := {uid_of(pod) for pod in view.items(PODS) if is_due(pod)}):
        _await_reaction(context, are_evicted, "evicted the pods that do not tolerate their node's taint")


def _await_endpoints(context: StepContext, names: Collection[str]) -> None:
    """Wait until Endpoints list each pod of these nodes as ready only if it is Ready, and the other way round."""

    def is_current(view: View, service: Object) -> bool:
        if not dig(service, "spec", "selector") or dig(service, "spec", "publishNotReadyAddresses"):
            return True
        pods = view.items(PODS, namespace_of(service))
        ready = {uid_of(pod) for pod in pods if is_true(pod, "Ready") and not is_terminating(pod)}
        for subset in maps(view.get(ENDPOINTS, namespace_of(service), name_of(service)), "subsets"):
            for key, is_listed_as_ready in (("addresses", True), ("notReadyAddresses", False)):
                for address in maps(subset, key):
                    is_ready = dig(address, "targetRef", "uid") in ready
                    if address.get("nodeName") in names and is_ready != is_listed_as_ready:
                        return False
        return True

    def are_current() -> bool:
        view = context.view()
        return all(is_current(view, service) for service in view.items(SERVICES))

    _await_reaction(context, are_current, "brought the Endpoints up to date")


def _await_reaction(context: StepContext, is_done: Callable[[], bool], what: str) -> None:
    if not wait_until(is_done, REACTION_SECONDS):
        context.client.round_trips.await_controllers()  # A control plane that is only slow has caught up by then.
        if not is_done():
            context.draft.note(NoteKind.WARNING, f"{REACTION_SECONDS}s after a `nodes` step, Kubernetes had not {what}")
