"""The `pods` expectation."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_opregress.checks.findings import Finding, Outlook
from pytest_opregress.checks.missing import no_pods
from pytest_opregress.checks.nodes import groups_of, select_nodes
from pytest_opregress.checks.placement import would_take
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.scheduling import uncovered, wrong_nodes
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload, select
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object, name_of
from pytest_opregress.kube.resources import NODES
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.scenario.references import NodeSet, Selection
from pytest_opregress.scenario.steps import Expect


class NoSuchNodes(HarnessError):
    """NODES match no node, which must never make an expectation true."""


def require_nodes(view: View, wanted: NodeSet) -> list[Object]:
    nodes = view.items(NODES)
    if (found := select_nodes(wanted, nodes)) and not wanted.unknown_groups(groups_of(nodes)):
        return found
    raise NoSuchNodes(wanted.explain_empty(groups_of(nodes)))


def scope(selection: Selection, asked: str | None, default: str) -> str | None:
    """The namespace to look in, or None for all."""
    return asked or (None if selection.spans_namespaces else default)


def check_pods(view: View, expect: Expect, default_namespace: str) -> list[Finding]:
    assert expect.pods
    namespace = scope(expect.pods, expect.namespace, default_namespace)
    workloads = select(view, expect.pods, namespace)
    if expect.only_if_on:
        nodes = require_nodes(view, expect.only_if_on)
        workloads = [w for w in workloads if any(would_take(w.placement(view), node) for node in nodes)]
    if expect.is_negative:
        return list(_check_none(expect.pods, workloads))
    count = sum(len(workload.pods) for workload in workloads)
    findings = [finding for workload in workloads for finding in judge_workload(view, workload, expect.state)]
    if expect.pods.selector and expect.count and expect.count.allows(count):
        findings = [finding for finding in findings if finding.cause is not Cause.REJECTED]  # that many were asked for
    is_unfinished = any(finding.outlook is Outlook.PENDING for finding in findings)
    placement = list(_check_placement(view, expect, workloads, is_covering=not findings))
    if not findings and not count and not expect.allow_empty:
        findings.append(no_pods(view, expect.pods, namespace, exists=bool(workloads)))
    elif expect.count and not expect.count.allows(count) and not is_unfinished:
        message = f"count: expected {expect.count}, actual {count}"
        findings.append(Finding(Cause.MISMATCH, f"pods {expect.pods}", message, workload=str(expect.pods)))
    return findings + placement


def _check_placement(view: View, expect: Expect, workloads: list[Workload], is_covering: bool) -> Iterator[Finding]:
    assert expect.pods
    if expect.nodes:
        allowed = set(map(name_of, require_nodes(view, expect.nodes)))
        for workload in workloads:
            yield from wrong_nodes(view, workload, expect.nodes, allowed, expect.pinned)
    if expect.every_node:
        nodes = require_nodes(view, expect.every_node)
        workloads = [workload for workload in workloads if workload.pods]
        message = f"no pod on a node of {expect.every_node}"
        is_each_judged_alone = expect.pods.kind not in (None, "Pod") and expect.pods.name is None
        for group in [[workload] for workload in workloads] if is_each_judged_alone else [workloads]:
            if group:
                subject = group[0].title if is_each_judged_alone else f"pods {expect.pods}"
                for finding in uncovered(view, subject, group, nodes, message):
                    # A node that would take a pod is only waiting for the one that another finding is about.
                    if is_covering or finding.hint:
                        yield finding


def _check_none(selection: Selection, workloads: list[Workload]) -> Iterator[Finding]:
    present = [pod for workload in workloads for pod in (*workload.pods, *workload.outdated, *workload.leaving)]
    if present:
        names = ", ".join(sorted(map(name_of, present))[:10])
        finding = Finding(
            Cause.MISMATCH,
            f"pods {selection}",
            f"count: expected 0, actual {len(present)}: {names}",
            objects=(present[0],),
        )
        stays = any(workload.pods and (workload.wanted or workload.kind in ("Pod", "Job")) for workload in workloads)
        yield finding if stays else replace(finding, outlook=Outlook.PENDING)
