"""What holds up an object that is being deleted."""

from collections.abc import Iterable

from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import CONTROLLERS, workloads_of
from pytest_opregress.kube.objects import Object, dig, finalizers_of, is_terminating, maps, name_of, title_of
from pytest_opregress.kube.resources import Resource
from pytest_opregress.results.findings import Cause, Finding, FindingState

_MOST_NAMED = 5


def what_holds(view: View, obj: Object) -> str:
    """A clause to append to a finding's message; empty unless something is known to hold the object."""
    if not is_terminating(obj):
        return ""
    reasons = [f"the finalizers {', '.join(finalizers_of(obj))}"] if finalizers_of(obj) else []
    leaving = [item for item in _dependents(view, obj) if is_terminating(item)]
    for pod in [item for item in (obj, *leaving) if item["kind"] == "Pod"][:1]:
        if seconds := dig(pod, "metadata", "deletionGracePeriodSeconds"):
            reasons.append(f"{title_of(pod)} to stop, within its grace period of {seconds}s")
    held = [item for item in leaving if finalizers_of(item)]
    for item in held[:_MOST_NAMED]:
        reasons.append(f"{title_of(item)}, which has the finalizers {', '.join(finalizers_of(item))}")
    if obj["kind"] == "Namespace":
        conditions = maps(obj, "status", "conditions")
        reasons += [f"its content ({item.get('message')})" for item in conditions if item.get("status") == "True"]
    return f"; its deletion waits for {', and for '.join(reasons)}" if reasons else ""


def _dependents(view: View, obj: Object) -> list[Object]:
    if obj["kind"] == "CustomResourceDefinition":
        resource = view.resolve(name_of(obj))
        return view.items(resource) if resource else []
    if obj["kind"] in CONTROLLERS or obj["kind"] == "CronJob":
        return [pod for workload in workloads_of(view, obj) for pod in workload.leaving]
    return []


def stuck_deletions(view: View, places: Iterable[tuple[Resource, str, str]]) -> list[Finding]:
    """A finding for each of these objects that is still there; none at all if one of them is not being deleted."""
    left = []
    for obj in filter(None, (view.get(*place) for place in places)):
        if not is_terminating(obj):
            return []
        left.append(obj)
    return [
        Finding(
            Cause.MISMATCH,
            title_of(obj),
            f"it is still there{what_holds(view, obj)}",
            workload=title_of(obj),
            state=state_of_deletion(obj),
            objects=(obj,),
        )
        for obj in left
    ]


def state_of_deletion(obj: Object) -> FindingState:
    qualified = [name for name in finalizers_of(obj) if "/" in name]
    is_up_to_operator = any("kubernetes.io/" not in name and "k8s.io/" not in name for name in qualified)
    return FindingState.STEADY if is_up_to_operator else FindingState.PENDING
