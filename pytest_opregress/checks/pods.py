"""The `pods` expectation."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_opregress.checks.cron_jobs import await_first_run, judge_template, select_cron_jobs
from pytest_opregress.checks.deletion import what_holds
from pytest_opregress.checks.events import no_pods
from pytest_opregress.checks.nodes import groups_of, select_nodes
from pytest_opregress.checks.objects import check_cel, unserved
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.scheduling import some_names, uncovered, wrong_nodes
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload, owner_kind, select
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object, containers_of, dig, name_of
from pytest_opregress.kube.placement import would_take
from pytest_opregress.kube.resources import NODES
from pytest_opregress.results.findings import Cause, Finding, FindingState
from pytest_opregress.scenario.references import NodeSet, Selection
from pytest_opregress.scenario.steps import Expect


class NoSuchNodes(HarnessError):
    """A set of nodes in the test matches no node. That must never make an expectation true."""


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
    if expect.pods.owner and not expect.pods.selector and not owner_kind(view, expect.pods):
        return [unserved(view, expect.pods.owner)]
    workloads = only_if_on(view, expect, select(view, expect.pods, namespace))
    if expect.is_negative:
        return list(_check_none(view, expect.pods, workloads))
    cron_jobs = only_if_on(view, expect, select_cron_jobs(view, expect.pods, namespace))
    allowed = set(map(name_of, require_nodes(view, expect.nodes))) if expect.nodes else set()
    # The pods that a CronJob happens to have made so far must not change the count of `all`.
    is_all = expect.pods.kind is None and expect.pods.selector is None
    counted = [pod for workload in workloads if not (is_all and workload.is_scheduled_run) for pod in workload.pods]
    count = len(counted)
    findings = [finding for workload in workloads for finding in _judge(view, workload, expect)]
    findings += [finding for cron_job in cron_jobs for finding in judge_template(view, cron_job, expect, allowed)]
    if not findings and not any(workload.pods for workload in workloads):
        findings += [finding for cron_job in cron_jobs for finding in await_first_run(view, cron_job, expect)]
    is_unfinished = any(finding.state.is_pending for finding in findings)
    placement = list(_check_placement(view, expect, workloads, allowed, is_covering=not findings))
    # Under a label selector or an owner, a backup's CronJob must not pass for the workload that was never made.
    has_template = cron_jobs and not (expect.pods.selector or expect.pods.owner)
    if not findings and not count and not has_template and not expect.allow_empty:
        findings.append(no_pods(view, expect.pods, namespace, exists=bool(workloads)))
    elif expect.count and not expect.count.allows(count) and not is_unfinished:
        expectation = f"expected {expect.count}"
        subject, message = f"pods {expect.pods}", f"count: {expectation}, actual {count}"
        finding = Finding(Cause.MISMATCH, subject, message, workload=str(expect.pods), expected=(expectation,))
        findings.append(finding.with_context([f"it counted {some_names(counted, 10)}"] if counted else []))
    return findings + placement


def selects_a_program(view: View, expect: Expect, default_namespace: str) -> bool:
    assert expect.pods
    workloads = select(view, expect.pods, scope(expect.pods, expect.namespace, default_namespace))
    # The pods are taken as this look saw them, since a program may have ended in the meantime.
    running = [pod for workload in workloads for pod in workload.pods if dig(pod, "status", "phase") == "Running"]
    return any(view.has_program(pod, container) for pod in running for container in containers_of(pod))


def only_if_on(view: View, expect: Expect, workloads: list[Workload]) -> list[Workload]:
    if not expect.only_if_on:
        return workloads
    nodes = require_nodes(view, expect.only_if_on)
    return [workload for workload in workloads if any(would_take(workload.placement(view), node) for node in nodes)]


def _judge(view: View, workload: Workload, expect: Expect) -> list[Finding]:
    if findings := judge_workload(view, workload, expect.state, expect.restarts):
        return findings
    return [
        replace(finding, subject=workload.subject(pod), workload=workload.title, objects=(pod,))
        for pod in workload.pods
        for finding in check_cel(pod, expect.cel)
    ]


def _check_placement(
    view: View, expect: Expect, workloads: list[Workload], allowed: set[str], is_covering: bool
) -> Iterator[Finding]:
    assert expect.pods
    if expect.nodes:
        for workload in workloads:
            yield from wrong_nodes(view, workload, expect.nodes, allowed, expect.pinned)
    if expect.every_node:
        nodes = require_nodes(view, expect.every_node)
        workloads = [workload for workload in workloads if workload.pods]
        message = f"no pod on a node of {expect.every_node}"
        is_each_judged_alone = expect.pods.kind not in (None, "Pod") and expect.pods.name is None
        if is_each_judged_alone:
            groups = [(workload.title, [workload]) for workload in workloads]
        else:
            groups = [(f"pods {expect.pods}", workloads)] if workloads else []
        for subject, group in groups:
            for finding in uncovered(view, subject, group, nodes, message):
                # With no hint, the node would take a pod, and only waits for one that another finding is about.
                if is_covering or finding.hint:
                    yield finding


def _check_none(view: View, selection: Selection, workloads: list[Workload]) -> Iterator[Finding]:
    present = [pod for workload in workloads for pod in (*workload.pods, *workload.outdated, *workload.leaving)]
    if present:
        names = ", ".join(sorted(map(name_of, present))[:10])
        held = next(filter(None, (what_holds(view, pod) for pod in present)), "")
        finding = Finding(
            Cause.MISMATCH,
            f"pods {selection}",
            f"count: expected 0, actual {len(present)}: {names}{held}",
            objects=(present[0],),
        )
        stays = any(workload.pods and (workload.wanted or workload.kind in ("Pod", "Job")) for workload in workloads)
        yield finding if stays else replace(finding, state=FindingState.PENDING)
