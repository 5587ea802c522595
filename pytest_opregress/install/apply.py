"""Sends manifests with no installer, in an order that works, and gathers what the server refuses."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from enum import Enum, auto
from functools import partial

from pytest_opregress import leaves
from pytest_opregress.checks.rejections import rejected_object
from pytest_opregress.checks.unserved import dead_api_services, unserved_hint
from pytest_opregress.install.kubectl import too_big_for_kubectl
from pytest_opregress.install.manifests import strip_server_fields
from pytest_opregress.install.preparation import Preparation
from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.objects import Object, maps, name_of, namespace_of, pod_template, title_of
from pytest_opregress.kube.resources import Resource, group_of, is_built_in
from pytest_opregress.live.barriers import await_effect
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.refusals import WebhookNeverAnswered, judge_refusals, not_served, once_answered
from pytest_opregress.processes.threads import THREAD_PREFIX
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.source_steps import Apply
from pytest_opregress.verdict.policy import Goal

AT_ONCE = 10


class _Stage(Enum):
    """Each stage is in force before the next is sent."""

    NAMESPACES = auto()
    DEFINITIONS = auto()
    RULES = auto()
    OTHERS = auto()
    FOR_ADDONS = auto()  # Workloads need what an add-on makes of these, such as a Certificate's Secret.
    WORKLOADS = auto()
    CUSTOM = auto()
    HOOKS = auto()  # Sent earlier, these would block the objects that their own pods need.


_STAGES = {
    "Namespace": _Stage.NAMESPACES,
    "CustomResourceDefinition": _Stage.DEFINITIONS,
    **dict.fromkeys(("ResourceQuota", "LimitRange", "PriorityClass", "RuntimeClass", "ServiceAccount"), _Stage.RULES),
    **dict.fromkeys(("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "APIService"), _Stage.HOOKS),
}


def send_manifests(context: StepContext, step: Apply, objects: list[Object]) -> None:
    """Raises ExpectationFailed."""
    if findings := _Applier(context, step).send(objects):
        raise ExpectationFailed(findings)


class _Applier:
    """Sends the objects of one step."""

    def __init__(self, context: StepContext, step: Apply) -> None:
        self._context, self._step, self._client, self._writer = context, step, context.client, context.writer
        self._namespace = step.namespace or context.namespace
        self._note = context.draft.note
        self._is_patient = True
        self._refusals: list[tuple[Object, str]] = []  # each with the server's message
        self._unserved: list[Finding] = []

    def send(self, given: list[Object]) -> list[Finding]:
        step = self._step
        preparation = Preparation(self._context, step, self._namespace)
        for obj in given:
            strip_server_fields(obj)
        objects = preparation.adapted(given)
        for obj in too_big_for_kubectl(objects):
            text = f"kubectl's refusal of {title_of(obj)}, which is too big without --server-side"
            self._note(NoteKind.NOT_EXERCISED, f"{text}: use `install` in place of `apply`")
        if step.namespace:
            self._writer.ensure_namespace(step.namespace)
        self._send_stage([obj for obj in objects if self._stage(obj) is _Stage.NAMESPACES])
        preparation.make_stubs(objects)
        for stage in _Stage:
            if stage is not _Stage.NAMESPACES:
                self._send_stage([obj for obj in objects if self._stage(obj) is stage])
        self._note_unreviewed(objects)
        preparation.note_unmet_scopes()
        return [*self._unserved, *self._refusal_findings(objects)]

    def _refusal_findings(self, objects: list[Object]) -> list[Finding]:
        step = self._step
        if not (step.refused or step.repeat):
            return [rejected_object(obj, message) for obj, message in self._refusals]
        if self._unserved and not self._refusals:
            return []
        titles = ", ".join(dict.fromkeys(map(title_of, objects)))
        requests = len(objects) * (step.repeat or 1)
        return list(judge_refusals(self._context, step.refused, titles, self._refusals, requests))

    def _note_unreviewed(self, objects: list[Object]) -> None:
        """The step's webhooks were sent last, so they did not see its custom objects."""
        hooks = [hook for obj in objects if self._stage(obj) is _Stage.HOOKS for hook in maps(obj, "webhooks")]
        groups = [group for hook in hooks for rule in maps(hook, "rules") for group in rule.get("apiGroups") or ()]
        for obj in objects:
            if self._stage(obj) is _Stage.CUSTOM and group_of(obj["apiVersion"]) in groups:
                text = f"this step's webhooks on {title_of(obj)}, which was sent before them: apply it in a later step"
                self._note(NoteKind.NOT_EXERCISED, text)

    def _stage(self, obj: Object) -> _Stage:
        if self._context.addons.defines(obj["apiVersion"]):
            return _Stage.FOR_ADDONS
        if obj["kind"] in self._context.cluster.request.platform.rule_kinds:
            return _Stage.RULES
        if not is_built_in(obj["apiVersion"]):
            return _Stage.CUSTOM
        return _STAGES.get(obj["kind"], _Stage.WORKLOADS if pod_template(obj) else _Stage.OTHERS)

    def _send_stage(self, objects: list[Object]) -> None:
        if not objects:
            return
        stage = self._stage(objects[0])
        if stage is _Stage.CUSTOM and not (self._refusals or self._unserved):
            self._await_kinds(objects)
        with self._context.addons.paused() if stage is _Stage.FOR_ADDONS else nullcontext():
            placed = [(resource, obj) for obj in objects if (resource := self._place(obj))]
            if repeat := self._step.repeat:
                requests = [(resource, _with_generated_name(obj)) for resource, obj in placed for _ in range(repeat)]
                with ThreadPoolExecutor(AT_ONCE, THREAD_PREFIX) as pool:
                    written = list(pool.map(lambda request: self._send(*request), requests))
            else:
                written = [self._send(resource, obj) for resource, obj in placed]
            await_effect(self._context, list(filter(None, written)))

    def _await_kinds(self, objects: list[Object]) -> None:
        """A running operator may be about to define the objects' kinds."""

        def unserved() -> list[Finding]:
            kinds = {(obj["apiVersion"], obj["kind"]): obj for obj in objects}
            return [self._not_served(obj) for key, obj in kinds.items() if not self._client.discovery.find(*key)]

        with suppress(ExpectationFailed):  # Sending them reports each object.
            self._context.wait(Goal("the custom kinds to be served", lambda _: unserved(), self._context.timeout))

    def _send(self, resource: Resource, obj: Object) -> Object | None:
        """Returns the object that was written, or None if it was refused."""
        try:
            if self._step.repeat:
                return self._writer.create_once(resource, obj)
            once_answered(self._context, obj, partial(self._writer.write, resource, obj), self._is_patient)
        except Refused as error:
            if isinstance(error, WebhookNeverAnswered):
                self._is_patient = False  # One timeout is enough for all of the step's objects.
            self._refusals.append((obj, error.message))
            return None
        return obj

    def _place(self, obj: Object) -> Resource | None:
        """Find the object's resource, and settle its namespace."""
        resource = self._client.discovery.find(obj["apiVersion"], obj["kind"])
        if resource is None:
            self._unserved.append(self._not_served(obj))
        elif resource.namespaced:
            obj["metadata"]["namespace"] = namespace_of(obj) or self._namespace
        else:
            obj["metadata"].pop("namespace", None)
        return resource

    def _not_served(self, obj: Object) -> Finding:
        api_version, kind = obj["apiVersion"], obj["kind"]
        served, addon = list(self._client.discovery.resources()), leaves.addon_defining(group_of(api_version))
        hint = unserved_hint(served, api_version, kind)
        if addon and not any((item.group, item.kind) == (group_of(api_version), kind) for item in served):
            hint = f"add `addons: [{addon}]` to `cluster`, or apply its CRD first"
        title, message = title_of(obj), not_served(self._client.version, obj)
        dead = tuple(dead_api_services(self._context.view(), group_of(api_version)))
        signature = frozenset([api_version])
        return Finding(
            Cause.API_NOT_SERVED, title, message, dead, "" if dead else hint, title, signature=signature, objects=(obj,)
        )


def _with_generated_name(obj: Object) -> Object:
    metadata = {key: value for key, value in obj["metadata"].items() if key != "name"}
    return obj | {"metadata": {"generateName": f"{name_of(obj)}-"} | metadata}
