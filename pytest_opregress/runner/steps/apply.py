"""The `apply` step: sends a source's objects in an order that works, and gathers what the server refuses."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from itertools import groupby

from pytest_opregress import leaves
from pytest_opregress.checks.rejections import rejected_object
from pytest_opregress.install import stubs
from pytest_opregress.install.charts import Helm
from pytest_opregress.install.differences import unlike_installer
from pytest_opregress.install.sources import Format, identify, locate
from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.objects import Addition, Object, maps, name_of, namespace_of, pod_template, title_of
from pytest_opregress.kube.resources import SECRETS, Resource, group_of, is_built_in
from pytest_opregress.live.barriers import await_effect
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.refusals import WebhookNeverAnswered, judge_refusals, not_served, once_answered
from pytest_opregress.processes.threads import THREAD_PREFIX
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.source_steps import Apply
from pytest_opregress.verdict.policy import Goal

NAMESPACES, DEFINITIONS, RULES, OTHERS, FOR_ADDONS, WORKLOADS, CUSTOM, HOOKS = range(8)
_STAGES = {
    "Namespace": NAMESPACES,
    "CustomResourceDefinition": DEFINITIONS,
    **dict.fromkeys(("ResourceQuota", "LimitRange", "PriorityClass", "RuntimeClass", "ServiceAccount"), RULES),
    # Sent earlier, these would block the objects that their own pods need.
    **dict.fromkeys(("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "APIService"), HOOKS),
}
AT_ONCE = 10


def perform(context: StepContext, step: Apply) -> None:
    if findings := _Applier(context, step).apply():
        raise ExpectationFailed(findings)


class _Applier:
    """One performance of the step."""

    def __init__(self, context: StepContext, step: Apply) -> None:
        self._context, self._step, self._client, self._writer = context, step, context.client, context.writer
        self._namespace = step.namespace or context.namespace
        self._note = context.draft.note
        self._is_patient = True

    def apply(self) -> list[Finding]:
        step, objects = self._step, self._prepare()
        if step.namespace:
            self._writer.ensure_namespace(step.namespace)
        if step.repeat or step.refused:
            return list(self._send_repeatedly(objects))
        findings: list[Finding] = []
        for stage, members in groupby(sorted(objects, key=self._stage), self._stage):
            batch = list(members)
            findings += self._send(self._stubs_for(stage, batch, objects))
            if stage == CUSTOM and not findings:
                self._await_kinds(batch)
            with self._context.addons.paused() if stage == FOR_ADDONS else nullcontext():
                findings += self._send(batch)
        self._note_unreviewed(objects)
        stubs.note_unmet_scopes(self._context, step.cluster_scoped)
        return findings

    def _note_unreviewed(self, objects: list[Object]) -> None:
        """The step's webhooks were sent last, so they did not see its custom objects."""
        hooks = [hook for obj in objects if self._stage(obj) == HOOKS for hook in maps(obj, "webhooks")]
        groups = [group for hook in hooks for rule in maps(hook, "rules") for group in rule.get("apiGroups") or ()]
        for obj in objects:
            if self._stage(obj) == CUSTOM and group_of(obj["apiVersion"]) in groups:
                text = f"this step's webhooks on {title_of(obj)}, which was sent before them: apply it in a later step"
                self._note(NoteKind.NOT_EXERCISED, text)

    def _stage(self, obj: Object) -> int:
        if self._context.addons.defines(obj["apiVersion"]):
            return FOR_ADDONS  # The workloads need what an add-on makes of these, such as a Certificate's Secret.
        if obj["kind"] in self._context.cluster.request.platform.rule_kinds:
            return RULES
        if not is_built_in(obj["apiVersion"]):
            return CUSTOM
        return _STAGES.get(obj["kind"], WORKLOADS if pod_template(obj) else OTHERS)

    def _prepare(self) -> list[Object]:
        context = self._context
        rendered = context.sources.render(self._step, context.namespace, self._served_apis)
        self._note_upgrade()
        context.prepare(rendered.objects)
        context.draft.add_notes(rendered.notes)
        return context.cluster.adapt(rendered.objects)

    def _note_upgrade(self) -> None:
        step, applied = self._step, self._context.releases.applied_charts
        kind, path = identify(locate(step)[0]) if step.path else (None, None)
        if kind is Format.CHART and path:
            name = step.release or Helm(self._context.programs).name_of(path)
            if (self._namespace, name) in applied:
                what = f"Helm's upgrade of {name}, which deletes what was dropped, runs hooks and leaves `crds/` alone"
                self._context.draft.add_notes([unlike_installer(what)])
            applied.add((self._namespace, name))

    def _served_apis(self) -> list[str]:
        resources = list(self._client.discovery.resources())
        return sorted({name for item in resources for name in (item.api_version, f"{item.api_version}/{item.kind}")})

    def _stubs_for(self, stage: int, batch: list[Object], everything: list[Object]) -> list[Object]:
        step, namespace = self._step, self._namespace
        api, discovery = self._client.api, self._client.discovery
        made: list[Object] = []
        if stage == WORKLOADS and step.missing_secrets == "stub":
            made += stubs.secrets(batch, namespace, lambda *place: api.get(SECRETS, *place))
        if stage == WORKLOADS and step.missing_volumes == "stub":
            made += stubs.volumes(self._context, everything, namespace)
        if stage == CUSTOM and step.missing_crds == "stub":
            made += stubs.crds(stubs.undefined(discovery, batch), step.cluster_scoped)
        # A stub would hide that an add-on cannot make the real thing.
        made = [obj for obj in made if self._context.addons.may_stub(obj, everything, namespace)]
        for obj in made:
            self._note(NoteKind.STUBBED, stubs.describe(obj))
        return list(map(Addition, made))

    def _await_kinds(self, objects: list[Object]) -> None:
        """A running operator may still be about to define them."""

        def unserved() -> list[Finding]:
            kinds = {(obj["apiVersion"], obj["kind"]): obj for obj in objects}
            return [self._not_served(obj) for key, obj in kinds.items() if not self._client.discovery.find(*key)]

        with suppress(ExpectationFailed):  # Sending them reports each object.
            self._context.wait(Goal("the custom kinds to be served", lambda _: unserved(), self._context.timeout))

    def _send(self, objects: list[Object]) -> list[Finding]:
        if not objects:
            return []
        findings, written = [], []
        for obj in objects:
            if not (resource := self._place(obj)):
                if self._step.unserved_apis == "skip" and is_built_in(obj["apiVersion"]):
                    self._note(NoteKind.SKIPPED, f"{title_of(obj)}: {self._not_served(obj).message}")
                else:
                    findings.append(self._not_served(obj))
                continue
            try:
                self._write(resource, obj)
                written.append(obj)
            except Refused as error:
                findings.append(rejected_object(obj, error.message))
        await_effect(self._context, written)
        return findings

    def _write(self, resource: Resource, obj: Object) -> None:
        try:
            once_answered(self._context, obj, partial(self._writer.write, resource, obj), self._is_patient)
        except WebhookNeverAnswered:
            self._is_patient = False  # One timeout is enough for all of the step's objects.
            raise

    def _place(self, obj: Object) -> Resource | None:
        """Find the object's resource, and settle its namespace."""
        resource = self._client.discovery.find(obj["apiVersion"], obj["kind"])
        if resource and not resource.namespaced:
            obj["metadata"].pop("namespace", None)
        elif resource:
            obj["metadata"]["namespace"] = own = namespace_of(obj) or self._namespace
            may_stub = self._step.missing_namespaces == "stub" and own != self._namespace
            if may_stub and self._writer.stub_namespace(own):
                self._note(NoteKind.STUBBED, f"namespace/{own}")
        return resource

    def _not_served(self, obj: Object) -> Finding:
        api_version, kind = obj["apiVersion"], obj["kind"]
        others = [item.api_version for item in self._client.discovery.resources() if item.kind == kind]
        if (addon := leaves.addon_defining(group_of(api_version))) and group_of(api_version) not in map(
            group_of, others
        ):
            hint = f"add `addons: [{addon}]` to `cluster`, or apply its CRD first"
        elif others:
            hint = f"move it to {others[0]}"
        elif is_built_in(api_version):
            hint = "drop it: this version has no such kind"
        else:
            hint = "apply its CRD first, or set `missingCRDs: stub`"
        message = not_served(self._client.version, obj)
        title = title_of(obj)
        return Finding(
            Cause.API_NOT_SERVED,
            title,
            message,
            (),
            hint,
            title,
            signature=frozenset([api_version]),
            objects=(obj,),
        )

    def _send_repeatedly(self, objects: list[Object]) -> Iterator[Finding]:
        """All at once and with no retry, or a rate limit would never show."""
        step, requests = self._step, []
        for obj in sorted(objects, key=self._stage):
            if not (resource := self._place(obj)):
                yield self._not_served(obj)
                return
            if step.repeat and "name" in obj["metadata"]:
                obj["metadata"].setdefault("generateName", f"{name_of(obj)}-")
                del obj["metadata"]["name"]
            requests += [(resource, obj)] * (step.repeat or 1)

        def send(request: tuple[Resource, Object]) -> tuple[Object, str] | None:
            resource, obj = request
            try:
                if step.repeat:
                    self._client.api.send_once("POST", resource.path(namespace_of(obj)), obj)
                else:
                    self._write(resource, obj)
            except Refused as error:
                return obj, error.message
            return None

        with ThreadPoolExecutor(AT_ONCE, THREAD_PREFIX) as pool:
            refusals = list(filter(None, pool.map(send, requests) if step.repeat else map(send, requests)))
        titles = ", ".join(dict.fromkeys(map(title_of, objects)))
        yield from judge_refusals(self._context, step.refused, titles, refusals, len(requests))
