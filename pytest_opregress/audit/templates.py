"""Judges the templates of a suite's run by a shape's expectations. Only what could never pass is a finding."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_opregress.audit.suite import Template
from pytest_opregress.checks.pods import require_nodes
from pytest_opregress.checks.rejections import rejected
from pytest_opregress.checks.scheduling import no_node_would_take, too_few_nodes, uncovered, wrong_nodes
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload
from pytest_opregress.kube.objects import name_of
from pytest_opregress.kube.placement import would_take
from pytest_opregress.kube.resources import NODES
from pytest_opregress.results.findings import Fault, Finding
from pytest_opregress.scenario.steps import Expect


def as_workload(template: Template) -> Workload:
    pod, obj = template.admitted or template.pod, template.workload
    pod = pod | {"metadata": pod["metadata"] | {"name": "template"}}
    pod["spec"] = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
    return Workload(obj, [pod], wanted=obj["spec"].get("replicas", 1))


def is_selected(view: View, workload: Workload, expect: Expect) -> bool:
    assert expect.pods
    nodes = require_nodes(view, expect.only_if_on) if expect.only_if_on else []
    is_meant_for_them = not nodes or any(would_take(workload.placement(view), node) for node in nodes)
    return expect.pods.kind in (None, workload.kind) and bool(workload.wanted) and is_meant_for_them


def judge(view: View, template: Template, expect: Expect) -> Iterator[Finding]:
    workload = as_workload(template)
    title, spec, nodes = workload.title, workload.placement(view), view.items(NODES)
    if template.refusal and not template.admitted:
        yield rejected(f"pods of {title}", title, template.refusal, workload.object)
        return
    if workload.kind != "DaemonSet":
        yield from list(no_node_would_take(view, workload)) or too_few_nodes(view, workload)
    elif not any(would_take(spec, node) for node in nodes):
        idle = uncovered(view, title, [workload], nodes, "it matches no node")
        yield from (replace(finding, fault=Fault.MATCHES_NO_NODE) for finding in idle)
    elif expect.every_node:
        missed = [node for node in require_nodes(view, expect.every_node) if not would_take(spec, node)]
        yield from uncovered(view, title, [workload], missed, f"no pod on a node of {expect.every_node}")
    if expect.nodes:
        allowed = set(map(name_of, require_nodes(view, expect.nodes)))
        yield from wrong_nodes(view, workload, expect.nodes, allowed, pinned=True)
