"""Performs steps on one cluster. Scenario files and the Python fixture are two faces of this."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

from pytest_opregress.checks import expectations
from pytest_opregress.checks.findings import ExpectationFailed, Finding
from pytest_opregress.checks.pods import require_nodes, scope
from pytest_opregress.checks.replicas import rejected
from pytest_opregress.checks.workloads import CONTROLLERS, select
from pytest_opregress.clusters.cluster import Cluster
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import ApiError
from pytest_opregress.kube.objects import Object, maps, pod_template, title_of, uid_of
from pytest_opregress.kube.resources import NODES, Resource
from pytest_opregress.runner import commands, draining
from pytest_opregress.runner.applying.applier import Applier
from pytest_opregress.runner.applying.writer import Writer
from pytest_opregress.runner.live_view import LiveView
from pytest_opregress.runner.waiting import QUIET_ALONE, QUIET_FOR_LATECOMERS, Goal, Waiter
from pytest_opregress.scenario.references import ObjectRef
from pytest_opregress.scenario.steps import ChangeNodes, Delete, Expect, Patch, Restart, Step
from pytest_opregress.sources import manifests
from pytest_opregress.sources.source import Sources
from pytest_opregress.tools.programs import Programs

# A kubelet can call a container Ready a second before it notices that it has exited.
REAL_CONTAINER_SECONDS = 2.5


class Session:
    def __init__(self, cluster: Cluster, programs: Programs, namespace: str, timeout: float | None) -> None:
        self.cluster, self.programs, self.namespace = cluster, programs, namespace
        self.notes: list[str] = []
        self.has_outside_actor: Callable[[], bool] = lambda: False
        self.waiter = Waiter(cluster, self._show_progress, lambda: self.has_outside_actor())
        self._timeout = timeout or cluster.default_timeout
        self._writer = Writer(cluster, self.note)
        self._applier = Applier(cluster, Sources(programs, cluster.version), self._writer, self.waiter, self.note)
        self._writer.ensure_namespace(namespace)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _show_progress(self, text: str) -> None:
        self.programs.progress(self.cluster.redactor.text(text))

    def perform(self, step: Step) -> str:
        """Returns the output of a `run` step. Raises ExpectationFailed or HarnessError."""
        timeout = step.timeout or self._timeout
        if step.apply:
            self._applier.apply(step.apply, self.namespace, timeout)
        elif step.expect:
            self._expect(step.expect, timeout)
        elif step.patch:
            self._patch(step.patch, timeout)
        elif step.delete:
            self._delete(step.delete, timeout)
        elif step.nodes:
            self._change_nodes(step.nodes)
        elif step.restart:
            self._restart(step.restart, timeout)
        elif step.drain:
            draining.drain(self.cluster, self.waiter, step.drain, timeout)
        elif step.run:
            output = commands.run(self.cluster, self.programs, step.run, self.cluster.request.images.folder, timeout)
            self.cluster.probes.admission()  # it may have changed a namespace
            return output
        return ""

    def _expect(self, expect: Expect, timeout: float) -> None:
        if expect.is_negative and (expect.pods or expect.object):
            self.cluster.learn_new_kinds()  # it may be up to the garbage collector
        could_flicker = self.cluster.runs_containers and expect.pods and "Running" in expect.state
        self.waiter.wait(
            Goal(
                str(expect),
                partial(expectations.check, expect=expect, default_namespace=self.namespace),
                timeout,
                holds=expect.holds,
                steady_for=REAL_CONTAINER_SECONDS if could_flicker else 0,
                needs_rest=expect.can_be_true_too_early,
                quiet=QUIET_ALONE if expect.pods else QUIET_FOR_LATECOMERS,
                must_not_lapse=expect.is_negative,
            )
        )

    def _find(self, reference: ObjectRef, namespace: str | None, timeout: float) -> tuple[Resource, Object]:
        """Waits for the object, as an expectation would."""
        found: list[tuple[Resource, Object]] = []

        def probe(view: LiveView) -> list[Finding]:
            resource = view.resolve(reference.kind)
            if resource and (obj := view.get(resource, namespace or self.namespace, reference.name)):
                found.append((resource, obj))
                return []
            return list(expectations.check_object(view, reference, namespace or self.namespace))

        while not found:
            self.waiter.wait(Goal(str(reference), probe, timeout))
        return found[-1]

    def _patch(self, step: Patch, timeout: float) -> None:
        for fault in manifests.selector_faults(step.merge):
            raise HarnessError(f"patch {step.object}: {fault}")
        resource, obj = self._find(step.object, step.namespace, timeout)
        merge = copy.deepcopy(step.merge)
        self.cluster.redactor.learn(merge | {"kind": resource.kind})
        self.cluster.request.images.substitute(merge)
        self.cluster.provide_images([merge])
        with _refusal_as_finding(obj):
            patched = self.cluster.api.patch(resource, obj, merge)
        self._writer.await_effect([patched] if patched else [])

    def _delete(self, step: Delete, timeout: float) -> None:
        resource, obj = self._find(step.object, step.namespace, timeout)
        self.cluster.learn_new_kinds()
        with _refusal_as_finding(obj):
            # A workload's pods must go with it, or the next step could take them for the new ones.
            policy = "Foreground" if pod_template(obj) and resource.kind != "Pod" else "Background"
            self.cluster.api.delete(resource, obj, propagationPolicy=policy)
        namespace = step.namespace or self.namespace

        def probe(view: LiveView) -> list[Finding]:
            if uid_of(view.get(resource, namespace, step.object.name) or {}) != uid_of(obj):
                return []  # its owner may already have made a new one
            return list(expectations.check_object(view, step.object, namespace, absent=True))

        self.waiter.wait(Goal(f"{step.object} to go", probe, timeout))
        self._writer.await_admission({resource.kind})

    def _change_nodes(self, step: ChangeNodes) -> None:
        for node in require_nodes(LiveView(self.cluster), step.select):
            spec: Object = {} if step.cordon is None else {"unschedulable": step.cordon}
            if step.taints is not None:
                cordon = [t for t in maps(node, "spec", "taints") if t["key"] == "node.kubernetes.io/unschedulable"]
                spec["taints"] = [*(taint.to_api() for taint in step.taints), *cordon]
            with _refusal_as_finding(node):
                self.cluster.api.patch(NODES, node, {"metadata": {"labels": step.labels}, "spec": spec})
        self.cluster.probes.controllers()

    def _restart(self, step: Restart, timeout: float) -> None:
        selection = step.object
        assert selection.kind
        if selection.name:
            objects = [self._find(ObjectRef(selection.kind, selection.name), step.namespace, timeout)[1]]
        else:
            namespace = scope(selection, step.namespace, self.namespace)
            objects = [workload.object for workload in select(LiveView(self.cluster), selection, namespace)]
        stamp = {"kubectl.kubernetes.io/restartedAt": datetime.now(UTC).isoformat()}
        for obj in objects:
            with _refusal_as_finding(obj):
                change = {"spec": {"template": {"metadata": {"annotations": stamp}}}}
                self.cluster.api.patch(CONTROLLERS[selection.kind], obj, change)
        self._expect(
            Expect.model_construct(pods=selection, namespace=step.namespace, allow_empty=step.allow_empty),
            timeout,
        )


@contextmanager
def _refusal_as_finding(obj: Object) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if not error.is_refusal:
            raise
        raise ExpectationFailed([rejected(title_of(obj), title_of(obj), error.message, obj)]) from None
