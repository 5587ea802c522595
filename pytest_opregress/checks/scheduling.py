"""Findings about where pods are, could be, or are not."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import compress

from pytest_opregress.checks.nodes import node_table, visible_nodes
from pytest_opregress.checks.view import View
from pytest_opregress.checks.volumes import PROVIDE_A_VOLUME, PodClaims
from pytest_opregress.checks.workloads import Workload
from pytest_opregress.kube.labels import HOSTNAME_LABEL, Selector
from pytest_opregress.kube.objects import Object, condition, containers_of, dig, labels_of, maps, name_of, namespace_of
from pytest_opregress.kube.placement import (
    Obstacle,
    amounts,
    obstacles,
    requests_of,
    target_node,
    would_take,
    would_take_now,
)
from pytest_opregress.kube.resources import NODES
from pytest_opregress.results.findings import Cause, Finding, FindingState
from pytest_opregress.scenario.references import NodeSet

_OTHER_REASONS = {
    "anti-affinity": "make the pod anti-affinity preferred, or roll out with maxUnavailable: 1 and maxSurge: 0",
    "Insufficient": "lower the pod's requests, or give it a node with more room (`capacity`, if it is simulated)",
    "Too many pods": "add nodes, or raise `capacity.pods` if they are simulated",
    "free ports": "drop the host port, or roll out with maxSurge: 0",
    "ersistentVolumeClaim": PROVIDE_A_VOLUME,  # The key lacks its first letter, so that either case matches.
    "topology spread": "use whenUnsatisfiable: ScheduleAnyway",
}
_NO_VOLUME = Obstacle("does not hold its volume")
# Each key is a phrase in the scheduler's message.
_REMEDIES = {"anti-affinity": "make the pod anti-affinity preferred", "free ports": "drop the host port"}


class _Diagnosis:
    """Why each of some nodes does not take a pod."""

    def __init__(
        self, view: View, workload: Workload, spec: Object, nodes: Sequence[Object], claims: PodClaims | None = None
    ) -> None:
        self.view, self.namespace = view, namespace_of(workload.object)
        injected = view.injected_selector(self.namespace)
        self.source = injected.source
        own = {} if workload.kind == "Pod" else dig(workload.template, "spec", "nodeSelector") or {}
        self.injected = injected.labels.keys() - own.keys()
        self.by_node = [(node, obstacles(spec, node)) for node in nodes]
        self.tied_claims: dict[str, None] = {}  # an ordered set
        for node, found in self.by_node:
            if claims and (names := claims.out_of_reach(node)):
                self.tied_claims |= dict.fromkeys(names)
                found.append(_NO_VOLUME)

    @property
    def rules_out_every_node(self) -> bool:
        return all(found for _, found in self.by_node)

    def table(self, otherwise: str) -> tuple[str, ...]:
        def remarks(node: Object, found: list[Obstacle]) -> list[str]:
            lines = [o.text + (f"   <- added by {self.source}" if o.label in self.injected else "") for o in found]
            if dig(node, "spec", "unschedulable"):
                lines.append("is cordoned")
            return lines or [otherwise]

        return node_table("why not", ((node, remarks(node, found)) for node, found in self.by_node))

    def faults(self) -> list[str]:
        """The obstacles that all the nodes share. If they share none, one text that lists every obstacle."""
        texts = [[obstacle.text for obstacle in found] for _, found in self.by_node]
        every = list(dict.fromkeys(text for found in texts for text in found))
        shared = [text for text in every if all(text in found for found in texts)]
        return shared or [", or ".join(sorted(every))]

    def tie(self) -> str:
        """Says which nodes the pod's volume is tied to; empty unless that alone keeps the pod off some node."""
        if [_NO_VOLUME] not in (found for _, found in self.by_node):
            return ""
        holders = [_state_of(node, found) for node, found in self.by_node if _NO_VOLUME not in found]
        place = ", ".join(holders[:3]) or "a node that is gone, or that it may not use"
        return f"the volume of claim {', '.join(self.tied_claims)} is tied to {place}"

    def hint(self, needs_every_node: bool = False) -> str:
        holders = [(node, found) for node, found in self.by_node if _NO_VOLUME not in found]
        remedy = self._placement_hint([found for _, found in holders], needs_every_node)
        if not self.tie():
            return remedy
        remedy = remedy or "make that node able to take it again"
        if any(dig(node, "spec", "unschedulable") for node, _ in holders):
            remedy = "uncordon that node"
        return f"a pod cannot leave the node of its volume: {remedy}, or delete the claim and lose its data"

    def _placement_hint(self, by_node: list[list[Obstacle]], needs_every_node: bool) -> str:
        """The least change that clears all the obstacles of one node, or of every node."""
        if not by_node or not all(by_node):  # A node with no obstacle shows that placement is not at fault.
            return ""
        if needs_every_node:
            by_node = [[obstacle for found in by_node for obstacle in found]]

        def changes(found: list[Obstacle]) -> tuple[bool, bool, bool]:
            is_injected = [obstacle.label in self.injected for obstacle in found if not obstacle.taint]
            return not all(is_injected), len(is_injected) < len(found), any(is_injected)

        least = min(map(changes, by_node))
        taints = (dict.fromkeys(str(o.taint) for o in found if o.taint) for found in by_node if changes(found) == least)
        remedies = (
            "change the node selector or affinity to labels that these nodes have",
            "tolerate " + ", or ".join(dict.fromkeys(map(" and ".join, taints))),
            f'annotate namespace {self.namespace} with {self.view.platform.selector_annotation}: ""',
        )
        return ", and ".join(compress(remedies, least))


def _state_of(node: Object, found: list[Obstacle]) -> str:
    remarks = [obstacle.text for obstacle in found]
    if dig(node, "spec", "unschedulable"):
        remarks.append("is cordoned")
    if condition(node, "Ready").get("status") in ("False", "Unknown"):
        remarks.append("is not Ready")
    return name_of(node) + (f", which {' and '.join(remarks)}" if remarks else "")


def unschedulable(view: View, workload: Workload, pods: list[Object]) -> Iterator[Finding]:
    """Explains pods that the scheduler has turned down. Pods with the same placement and claims share a finding."""
    nodes = visible_nodes(view)
    for spec, claims, alike in _by_placement_and_claims(view, workload, pods):
        meant = nodes
        if workload.kind == "DaemonSet":
            targets = set(map(target_node, alike))
            meant = [node for node in nodes if name_of(node) in targets]
        diagnosis = _Diagnosis(view, workload, spec, meant, claims)
        message = condition(alike[0], "PodScheduled").get("message", "").partition(" preemption:")[0]
        message = message.partition(" no new claims to deallocate")[0]
        remarks = [tie] if (tie := diagnosis.tie()) else []
        if nodes and diagnosis.rules_out_every_node:
            faults, hint, state = diagnosis.faults(), diagnosis.hint(), FindingState.STEADY
            brief = "each node " + "; ".join(faults)
        else:
            faults = [reason for reason in _OTHER_REASONS if reason in message] or [re.sub(r"\d+", "", message)]
            hint = _OTHER_REASONS.get(faults[0], "")
            brief = message.partition(": ")[2]
            may_bind = "PersistentVolumeClaim" in message and view.can_bind_volumes()
            state = FindingState.PENDING if may_bind or claims.is_being_bound() else FindingState.RETRIED
            if fault := claims.fault():
                remarks.append(f"claim {fault.claim} {fault.text}")
                hint = fault.hint
                if fault.is_lasting:
                    state = FindingState.RETRIED
            elif tie:
                hint = "; ".join(filter(None, (hint, diagnosis.hint())))
        yield Finding(
            Cause.UNSCHEDULABLE,
            _subject(workload, alike),
            "\n".join([f"scheduler: {message}", *remarks]),
            diagnosis.table("its labels and taints fit; see the scheduler's message"),
            hint,
            workload.title,
            state,
            frozenset(faults),
            brief,
            (workload.object, alike[0]),
        )


def no_node_would_take(view: View, workload: Workload) -> Iterator[Finding]:
    """A finding if no node would take the workload's only pod, which the scheduler has not seen yet."""
    spec, nodes = workload.placement(view), view.items(NODES)
    diagnosis = _Diagnosis(view, workload, spec, nodes)
    (pod,) = workload.pods
    if not (fitting := [node for node in nodes if would_take_now(spec, node)]):
        faults, hint = diagnosis.faults(), diagnosis.hint()
    elif all(lacking := [_lacking_resources(pod, node) for node in fitting]):
        faults, hint = [f"has Insufficient {name}" for name in lacking[0]], _OTHER_REASONS["Insufficient"]
    else:
        return
    yield Finding(
        Cause.UNSCHEDULABLE,
        workload.subject(pod),
        "no node would take it",
        diagnosis.table("; ".join(faults)),
        hint,
        workload.title,
        signature=frozenset(faults),
        brief="each node " + "; ".join(faults),
        objects=(workload.object,),
    )


def _lacking_resources(pod: Object, node: Object) -> list[str]:
    """The resources of which the pod requests more than the whole node has."""
    needed = requests_of(pod)
    del needed["pods"]  # Reading any quantity takes a slow import, which a pod with no requests is spared.
    allocatable = amounts({name: dig(node, "status", "allocatable", name) or "0" for name in needed})
    return sorted(needed - allocatable)


def wrong_nodes(view: View, workload: Workload, wanted: NodeSet, allowed: set[str], pinned: bool) -> Iterator[Finding]:
    excluded = [node for node in view.items(NODES) if name_of(node) not in allowed]
    for spec, alike in _by_placement(workload, workload.pods):
        on_node = {pod["spec"].get("nodeName"): pod for pod in alike}
        remarks = []
        for node in excluded:
            if name_of(node) in on_node:
                remarks.append((node, [f"runs pod {name_of(on_node[name_of(node)])}"]))
            elif pinned and would_take(spec, node):
                remarks.append((node, ["would take it: no selector, affinity or taint keeps it away"]))
        if remarks:
            wrong = [node for node, _ in remarks]
            right = [node for node in view.items(NODES) if name_of(node) in allowed]
            yield Finding(
                Cause.WRONG_NODE,
                _subject(workload, alike),
                f"expected only on {wanted}",
                node_table("why it is wrong", remarks),
                _confinement_hint(spec, right, wrong),
                workload.title,
                signature=frozenset([f"not confined to {wanted}"]),
                brief=f"can land outside {wanted}",
                expected=(f"expected only on {wanted}",),
                objects=(workload.object, alike[0]),
            )


def _confinement_hint(spec: Object, right: list[Object], wrong: list[Object]) -> str:
    if spec.get("nodeName"):
        return "change its nodeName, or drop that for a node selector"
    if not any(would_take(spec, node) for node in wrong):
        return "a new pod would not go there, but Kubernetes leaves a running one where it is: replace the pod"
    label = _distinguishing_label(right, wrong)
    return f"add the node selector {label}" if label else "add a node selector or a required node affinity"


def uncovered(
    view: View, subject: str, workloads: list[Workload], nodes: Sequence[Object], message: str, needs_each: bool = True
) -> Iterator[Finding]:
    """A finding if one of these nodes has no pod of these workloads. Unless it `needs_each`, one would mend that."""
    pods = [pod for workload in workloads for pod in workload.pods]
    covered = {pod["spec"].get("nodeName") for pod in pods}
    if bare := [node for node in nodes if name_of(node) not in covered]:
        workload = workloads[0]
        diagnosis = _Diagnosis(view, workload, workload.placement(view), bare)
        is_ruled_out = diagnosis.rules_out_every_node
        faults = diagnosis.faults() if is_ruled_out else ["has no pod"]
        yield Finding(
            Cause.NODE_NOT_COVERED,
            subject,
            message,
            diagnosis.table("would take one, but has none"),
            diagnosis.hint(needs_each),
            workload.title,
            signature=frozenset(faults),
            brief=f"{message}: each node " + "; ".join(faults),
            objects=(workload.object,),
        )


def _by_placement(workload: Workload, pods: list[Object]) -> Iterator[tuple[Object, list[Object]]]:
    alike = defaultdict(list)
    for pod in pods:
        alike[json.dumps(workload.placement_of(pod), sort_keys=True)].append(pod)
    return ((json.loads(spec), group) for spec, group in alike.items())


def _by_placement_and_claims(
    view: View, workload: Workload, pods: list[Object]
) -> Iterator[tuple[Object, PodClaims, list[Object]]]:
    """Groups pods that have the same placement and like claims. Each group comes with the claims of its first pod."""
    for spec, placed_alike in _by_placement(workload, pods):
        groups: dict[Hashable, tuple[PodClaims, list[Object]]] = {}
        for pod in placed_alike:
            claims = PodClaims(view, pod)
            groups.setdefault(claims.situation(), (claims, []))[1].append(pod)
        yield from ((spec, claims, alike) for claims, alike in groups.values())


def _subject(workload: Workload, pods: list[Object]) -> str:
    if len(pods) == 1:
        return workload.subject(pods[0])
    return f"pods {some_names(pods, 5)} ({workload.title})"


def some_names(pods: list[Object], most: int) -> str:
    names = sorted(map(name_of, pods))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _distinguishing_label(right: list[Object], wrong: list[Object]) -> str | None:
    """A label that all the right nodes have, and none of the wrong ones."""
    for key, value in sorted(labels_of(right[0]).items(), key=lambda label: label[0].startswith("beta.")):
        is_shared = all(labels_of(node).get(key) == value for node in right)
        if is_shared and key != HOSTNAME_LABEL and all(labels_of(node).get(key) != value for node in wrong):
            return f'{key}: "{value}"'
    return None


def explain_crowding(view: View, workload: Workload, finding: Finding) -> Finding:
    """A rollout's strategy is the remedy only where the replicas fit, and it is the surge that does not."""
    reason = next((words for words in _REMEDIES if words in finding.signature), None)
    if not reason or not (nodes := visible_nodes(view)):
        return finding
    spec, remedy = workload.placement(view), _REMEDIES[reason]
    fitting = sum(would_take(spec, node) for node in nodes)
    if workload.kind != "DaemonSet" and workload.wanted > fitting and _takes_a_whole_node(workload, reason):
        brief = f"its {workload.wanted} replicas need {workload.wanted} nodes ({reason}), and have {fitting}"
        hint = f"{remedy}, or run fewer replicas"
        return replace(finding, message=f"{finding.message}\n{brief}", brief=brief, hint=hint)
    strategy = dig(workload.object, "spec", "strategy") or {}
    surges = strategy.get("type") == "RollingUpdate" and dig(strategy, "rollingUpdate", "maxSurge") not in (0, "0%")
    return replace(finding, hint=finding.hint if surges and workload.outdated else remedy)


def is_for_want_of_room(finding: Finding) -> bool:
    """Whether some node's labels and taints fit the pod, and the scheduler had another reason."""
    return not finding.signature.isdisjoint(_OTHER_REASONS)


def too_few_nodes(view: View, workload: Workload) -> Iterator[Finding]:
    """A finding if each replica needs a node of its own, and there are not that many. No pod need exist."""
    for reason in _REMEDIES:
        finding = Finding(Cause.UNSCHEDULABLE, workload.title, "", signature=frozenset([reason]))
        if (explained := explain_crowding(view, workload, finding)).brief:
            yield replace(explained, message=explained.brief, objects=(workload.object,))


def _takes_a_whole_node(workload: Workload, reason: str) -> bool:
    pod = workload.template
    if reason == "free ports":
        ports = [port for container in containers_of(pod) for port in maps(container, "ports")]
        return any(port.get("hostPort") or dig(pod, "spec", "hostNetwork") for port in ports)
    terms = maps(pod, "spec", "affinity", "podAntiAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    selectors = (Selector.from_api(term["labelSelector"]) for term in terms if "labelSelector" in term)
    return any(selector.matches(labels_of(pod)) for selector in selectors)
