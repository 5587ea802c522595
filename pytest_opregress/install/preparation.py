"""What a step asks for on top of sending its objects: `skip`, `images` and the stubs."""

import re
from collections.abc import Iterator, Sequence

from pytest_opregress.checks.rejections import refusal_as_finding
from pytest_opregress.install import stubs
from pytest_opregress.kube.objects import (
    Addition,
    Object,
    containers_of,
    dig,
    maps,
    name_of,
    namespace_of,
    pod_template,
    title_of,
)
from pytest_opregress.kube.resources import SECRETS, is_built_in
from pytest_opregress.live.barriers import await_effect
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.refusals import not_served
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.source_steps import Install, SourceStep

_PLACEHOLDER = re.compile(r"\$\{\w+\}|\{\{[^{}]*\}\}|^\$[A-Z_]{3,}$")


class Preparation:
    """Serves one `apply` or `install` step, which gives it the objects that it is about to send."""

    def __init__(self, context: StepContext, step: SourceStep, namespace: str) -> None:
        self._context, self._step, self._namespace = context, step, namespace
        self._client = context.client

    def adapted(self, objects: list[Object], following: Sequence[Object] = ()) -> list[Object]:
        """Returns the objects to send. The given ones are changed in place."""
        context = self._context
        kept = [obj for obj in objects if not self._skips_as_asked(obj) and not self._skips_as_unserved(obj)]
        context.draft.add_notes(note for obj in kept for note in _placeholders(obj))
        context.prepare(kept, is_for_an_installer=isinstance(self._step, Install))
        return context.cluster.adapt(kept, following)

    def make_stubs(self, objects: list[Object]) -> None:
        """Make what the objects need and do not bring. Raises ExpectationFailed if a stub is refused."""
        context, step = self._context, self._step
        self._remove_stubs_of(objects)
        brought = {name_of(obj) for obj in objects if obj["kind"] == "Namespace"}
        if step.missing_namespaces == "stub":
            self._stub_namespaces(objects, brought)
        made = [*self._secrets(objects), *self._definitions(objects)]
        if step.missing_volumes == "stub":
            made += stubs.volumes(context, objects, self._namespace)
        for stub in made:
            if namespace_of(stub) in brought:
                context.writer.stub_namespace(namespace_of(stub))
            self._write(stub)
        await_effect(context, made)

    def note_unmet_scopes(self) -> None:
        """Call this once the objects have been sent, since they may bring the CRD."""
        for name in self._step.cluster_scoped:
            resource = self._client.discovery.resolve(name)
            if not resource or resource.namespaced:
                why = "its CRD is namespaced" if resource else "no such kind was stubbed or is served"
                self._context.draft.note(NoteKind.WARNING, f"`clusterScoped` names {name}, but {why}")

    def _stub_namespaces(self, objects: list[Object], brought: set[str]) -> None:
        for obj in objects:
            resource = self._client.discovery.find(obj["apiVersion"], obj["kind"])
            name = "" if resource and not resource.namespaced else namespace_of(obj)
            if name and name not in brought and self._context.writer.stub_namespace(name):
                self._context.draft.note(NoteKind.STUBBED, f"namespace/{name}")

    def _write(self, stub: Object) -> None:
        resource = self._client.discovery.find(stub["apiVersion"], stub["kind"])
        assert resource
        is_new = not self._client.api.get(resource, namespace_of(stub), name_of(stub))
        with refusal_as_finding(stub):
            self._context.writer.write(resource, Addition(stub))
        if is_new:
            self._context.writer.stubs.append(stub)
        self._context.draft.note(NoteKind.STUBBED, stubs.describe(stub))

    def _remove_stubs_of(self, objects: list[Object]) -> None:
        """A release may bring the Secret that an earlier one lacked, and Helm would refuse to take the stub over."""
        secrets = {self._place(obj) for obj in objects if obj["kind"] == "Secret"}
        for stub in [stub for stub in self._context.writer.stubs if stub["kind"] == "Secret"]:
            if self._place(stub) in secrets:
                self._context.writer.stubs.remove(stub)
                if isinstance(self._step, Install):  # `apply` of manifests adds to the stub instead.
                    self._client.api.delete(SECRETS, stub)

    def _secrets(self, objects: list[Object]) -> Iterator[Object]:
        if self._step.missing_secrets != "stub":
            return
        brought = {self._place(obj): obj for obj in objects if obj["kind"] == "Secret"}
        issued = {
            (self._place(obj)[0], dig(obj, "spec", "secretName"))
            for obj in objects
            if self._context.addons.defines(obj["apiVersion"])
        }

        def find(namespace: str, name: str) -> Object | None:
            if own := brought.get((namespace, name)):
                return {"data": (own.get("data") or {}) | (own.get("stringData") or {})}
            return self._client.api.get(SECRETS, namespace, name)

        for stub in stubs.secrets(objects, self._namespace, find):
            if own := brought.get(self._place(stub)):
                own["data"] = stub["data"] | (own.get("data") or {})
                self._context.draft.note(NoteKind.STUBBED, stubs.describe(stub))
            elif self._place(stub) not in issued and self._context.addons.may_stub(stub, objects, self._namespace):
                yield stub

    def _definitions(self, objects: list[Object]) -> Iterator[Object]:
        if self._step.missing_crds == "stub":
            undefined = stubs.undefined(self._client.discovery, objects)
            yield from stubs.crds(undefined, self._step.cluster_scoped)

    def _skips_as_asked(self, obj: Object) -> bool:
        if is_skipped := self._step.skips(obj):
            self._context.draft.add_notes([skipped_as_asked(obj)])
        return is_skipped

    def _skips_as_unserved(self, obj: Object) -> bool:
        api_version, kind = obj["apiVersion"], obj["kind"]
        is_asked = self._step.unserved_apis == "skip" and is_built_in(api_version)
        if is_asked and not self._client.discovery.find(api_version, kind):
            self._context.draft.unserved.append(obj)
            self._context.draft.note(NoteKind.SKIPPED, f"{title_of(obj)}: {not_served(self._client.version, obj)}")
            return True
        return False

    def _place(self, obj: Object) -> tuple[str, str]:
        return namespace_of(obj) or self._namespace, name_of(obj)


def skipped_as_asked(obj: Object) -> Note:
    return Note(NoteKind.SKIPPED, f"{title_of(obj)}, as `skip` asks")


def _placeholders(obj: Object) -> Iterator[Note]:
    values = [name_of(obj), obj["metadata"].get("namespace")]
    for container in containers_of(pod_template(obj) or {}):
        values += [container.get("image"), *(variable.get("value") for variable in maps(container, "env"))]
    for value in values:
        if isinstance(value, str) and (found := _PLACEHOLDER.search(value)):
            text = f"{title_of(obj)} holds the unreplaced placeholder {found[0]}; manifests are never templated"
            yield Note(NoteKind.WARNING, text)
