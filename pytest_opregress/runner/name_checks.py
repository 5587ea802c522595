"""Mistyped names, by which a test would get its verdict from looking in the wrong place."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from pytest_opregress.checks import expectations
from pytest_opregress.errors import HarnessError, display_path, suggest
from pytest_opregress.install import installers
from pytest_opregress.install.sources import sources_of
from pytest_opregress.kube.objects import SYSTEM_NAMESPACE, Object, name_of, namespace_of
from pytest_opregress.kube.resources import EVENTS, NAMESPACES, PODS, Resource
from pytest_opregress.live.context import StepContext
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.steps import Expect, Step


class NameChecks:
    """Remembers where one test's steps looked. The test's `Execution` holds it."""

    def __init__(self, context: StepContext) -> None:
        self._context = context
        self._steps: list[Step] = []

    def note_step(self, step: Step) -> None:
        self._steps.append(step)

    def require_namespaces(self) -> None:
        """This runs at the end, since a step may expect something to be absent before its namespace is made."""
        for step in {_namespace_of(step): step for step in self._steps}.values():
            self.require_namespace_of(step, f"`{step}`: ")

    def require_namespace_of(self, step: Step, place: str = "") -> None:
        namespace = _namespace_of(step)
        if not namespace or self._context.cluster.has_had_namespace(namespace):
            return
        view, reference = self._context.view(), getattr(getattr(step, step.action), "object", None)
        resource = view.resolve(reference.kind) if reference and reference.kind else None
        if resource is None or resource.namespaced:
            others = [name_of(item) for item in view.items(NAMESPACES) if name_of(item) != SYSTEM_NAMESPACE]
            raise HarnessError(
                f"{place}the namespace {namespace!r} never existed in this test: {suggest(namespace, others)} "
                f"If an operator should make it, first add `expect: {{object: namespace/{namespace}}}`."
            )

    def require_absent_elsewhere(self, expect: Expect) -> None:
        """An absence that names no namespace could be meant for any, so it must be true of all the test's."""
        if not expect.is_negative or expect.namespace or expect.log or (expect.pods and expect.pods.spans_namespaces):
            return
        view, default = self._context.view(), self._context.namespace
        resource: Resource | None = PODS if expect.pods else EVENTS
        if expect.object:
            resource = view.resolve(expect.object.kind)
        assert resource
        items = view.items(resource) if resource.namespaced else []
        for namespace in sorted({namespace_of(item) for item in items if not view.is_preinstalled(item)} - {default}):
            if expectations.check(view, expect.model_copy(update={"namespace": namespace}), default):
                line = partial(self._context.waiter.allowances.syntax.line, "namespace")
                raise HarnessError(
                    f"`{expect}` looked in the namespace {default}, and is not true in {namespace}: "
                    f"add {line(namespace)} or {line(default)}, whichever is meant"
                )

    def require_programs_used(self) -> None:
        images = self._context.images
        for key, file in images.unused_programs():
            raise HarnessError(
                f"nothing used the `images` key {key!r}{f' of {display_path(file)}' if file else ''}, so its program "
                "never ran: remove the key, or name the image "
                f"as the manifests do ({', '.join(sorted(images.seen)) or 'this test has none'})"
            )
        if spared := images.spared_programs():
            for workload in self._context.waiter.health(self._context.view()).without_a_program:
                text = f"{workload.title} only appeared to run, while nothing used the included `images` key"
                self._context.draft.note(NoteKind.WARNING, f"{text} {spared[0]!r}: if that is its key, correct it")

    def require_no_mistyped_key(self, later_steps: Sequence[Step]) -> None:
        images = self._context.images
        if not any(images.mistyped_keys()):
            return
        for step in later_steps:  # An upgrade that was not reached may be what the key is for.
            for obj in self._objects_of(step):
                images.substitute(copy.deepcopy(obj))
        for key, image in images.mistyped_keys():
            raise HarnessError(
                f"nothing used the `images` key {key!r}, while the image {image} was used with no key, so it was not "
                "run as the key says: correct the key, or give that image a key of its own"
            )

    def _objects_of(self, step: Step) -> list[Object]:
        context = self._context
        if step.source:
            with suppress(HarnessError):  # A step that was not reached may have been meant to make the file.
                return installers.preview(sources_of(context), step.source, context.namespace)
        return [step.patch.merge] if step.patch else []


def _namespace_of(step: Step) -> str | None:
    """The namespace that the step looks in, where it names one. `apply` and `install` make their own."""
    return None if step.source else getattr(getattr(step, step.action), "namespace", None)
