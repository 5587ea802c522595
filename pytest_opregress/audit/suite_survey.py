"""Runs a cluster shape with --audit-command. Of what the operator makes, only what could never pass is a finding."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from pytest_opregress.audit.attribution import attribute_to_suite, culprit_in_suite
from pytest_opregress.audit.suite import SuiteRun, Template
from pytest_opregress.audit.survey import Outcome, Survey
from pytest_opregress.checks.pods import only_if_on, require_nodes
from pytest_opregress.checks.rejections import rejected
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.scheduling import no_node_would_take, too_few_nodes, uncovered, wrong_nodes
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import annotations_of, name_of
from pytest_opregress.kube.placement import would_take
from pytest_opregress.kube.resources import NODES
from pytest_opregress.results.findings import Fault, Finding
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.steps import Expect, Step
from pytest_opregress.text import clip, last_lines, one_line
from pytest_opregress.verdict.health import ANY_RESTARTS
from pytest_opregress.verdict.symptoms import summary_of


class SuiteSurvey(Survey):
    """The shape's own expectations also judge the templates that the operator made while the suite ran."""

    _suite: SuiteRun | None = None

    def run(self) -> Outcome:
        outcome = super().run()
        if not outcome.obstacle and not self._suite:
            outcome.obstacle = "the operator is not up, so --audit-command was not run"
        elif not outcome.obstacle and self._suite and not self._suite.templates:
            outcome.obstacle = "the operator made no workload while --audit-command ran"
        return outcome

    def _perform_own(self, steps: list[Step]) -> None:
        """The suite runs last, so that no step meets what it leaves behind; but before a step undoes the shape."""
        undoing = next((index for index, step in enumerate(steps) if step.nodes and not step.nodes.add), len(steps))
        joining = max((index for index, step in enumerate(steps[:undoing]) if step.nodes), default=0)
        self._perform_all(steps[:undoing])
        if not self.outcome.obstacle and self._is_operator_up():
            self._run_suite()
        else:
            self._execution.draft.note(NoteKind.NOT_EXERCISED, f"--audit-command on {self._shape.name}")
        for step in steps[joining:undoing]:
            self._judge_templates(step)
        for step in steps[undoing:]:
            self._perform_all([step])
            self._judge_templates(step)

    def _add(self, findings: Iterable[Finding]) -> None:
        """What the suite has left behind is judged only by its templates, and only if the operator made it."""
        super()._add(item for item in findings if not (self._suite and any(map(self._suite.has_seen, item.objects))))

    def _is_operator_up(self) -> bool:
        context = self._execution.context
        operators = context.waiter.health(view := context.view()).operators
        return not any(judge_workload(view, operator, ("Running",), ANY_RESTARTS) for operator in operators)

    def _run_suite(self) -> None:
        draft, name, command = self._execution.draft, self._shape.name, self._subject.request.command
        assert command
        namespace = self._subject.operator.namespace if self._shape.is_namespaced else None
        self._suite = suite = SuiteRun(self._execution.context, self._creations, namespace)
        with draft.step(f"run {command}", None), self._execution.rounds.change("run", 0, immediately=True):
            done = suite.run(command)
        ending = draft.clean(last_lines(done.output, 20))
        if done.code and self._shape.is_plain and not suite.templates:
            raise HarnessError(
                f"--audit-command exited with {done.code}, and the operator made no workload meanwhile: "
                f"see that the command passes against $KUBECONFIG\n{ending}"
            )
        if done.code:
            why = summary_of(done.troubles[0]) if done.troubles else clip(one_line(last_lines(ending, 3)), 200)
            draft.note(NoteKind.WARNING, f"on {name}, --audit-command exited with {done.code} ({why})")
        if unasked := {culprit_in_suite(item.workload).title for item in suite.templates if not item.is_answered}:
            self.outcome.has_gaps = True
            draft.note(NoteKind.NOT_EXERCISED, f"admission on {name} of {', '.join(sorted(unasked))}")

    def _judge_templates(self, step: Step) -> None:
        if not (self._suite and step.expect and step.expect.pods):
            return
        view, mark = self._execution.context.view(), self._shape.pods_bear
        for template in self._suite.templates:
            if _is_selected(view, _as_workload(template), step.expect):
                self.outcome.selected.add(culprit := culprit_in_suite(template.workload))
                if template.admitted and (not mark or mark in annotations_of(template.admitted)):
                    self.outcome.placed.add(culprit)
                for finding in _judge(view, template, step.expect):
                    if not self._is_a_consequence(step, finding):
                        self._keep([attribute_to_suite(template.workload, finding)])


def _as_workload(template: Template) -> Workload:
    pod, obj = template.admitted or template.pod, template.workload
    pod = pod | {"metadata": pod["metadata"] | {"name": "template"}}
    pod["spec"] = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
    return Workload(obj, [pod], wanted=obj["spec"].get("replicas", 1))


def _is_selected(view: View, workload: Workload, expect: Expect) -> bool:
    assert expect.pods
    return expect.pods.kind in (None, workload.kind) and bool(workload.wanted and only_if_on(view, expect, [workload]))


def _judge(view: View, template: Template, expect: Expect) -> Iterator[Finding]:
    workload = _as_workload(template)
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
