"""Creates, changes and removes the samples of an operator that runs, and reads what it has made of them."""

import copy
import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from tenacity import retry, retry_if_exception_type, stop_after_delay

from pytest_opregress.audit.attribution import Attributed, attribute, attribute_to_operand
from pytest_opregress.audit.behaviour import fields
from pytest_opregress.audit.behaviour.fields import MARK, Field, Kind, setting, with_settings
from pytest_opregress.audit.behaviour.operands import Creations, Noise, Operands, says_it_waits
from pytest_opregress.audit.subject import Subject
from pytest_opregress.checks.owners import all_owners
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.workloads import CONTROLLERS, Workload, workloads_of
from pytest_opregress.errors import OutOfTime
from pytest_opregress.kube.diffs import merge_patch
from pytest_opregress.kube.errors import Refused, WebhookUnavailable
from pytest_opregress.kube.objects import (
    Identity,
    Object,
    dig,
    finalizers_of,
    identity_of,
    is_finished,
    maps,
    name_of,
    namespace_of,
    pod_template,
    title_of,
    uid_of,
)
from pytest_opregress.kube.resources import CLAIMS, CRDS, QUOTAS, SECRETS, Resource, kind_with_group, version_of
from pytest_opregress.live.observation import WRITES_IN_VAIN
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.results.findings import Cause, ExpectationFailed, Fault, Finding
from pytest_opregress.results.record import THE_TEST, Exit, ObjectKey
from pytest_opregress.results.result import NoteKind
from pytest_opregress.runner.execution import Execution
from pytest_opregress.scenario.steps import Step
from pytest_opregress.text import clip, one_line
from pytest_opregress.verdict.health import is_pod_of
from pytest_opregress.verdict.symptoms import last_warnings, summary_of

START_TIMEOUT = "90s"
WAITS = "the operator may be waiting for its application, which only appears to run"
_SECONDS_FOR_REST = 100
_MOST_STAGES = 5
_POD_BAN = "no-more-pods"
T = TypeVar("T")


class NotJudged(Exception):
    """`is_blocked` is False where the shape does not apply to this operator at all."""

    def __init__(self, why: str, is_blocked: bool = True) -> None:
        super().__init__(why)
        self.is_blocked = is_blocked


def step_on(obj: Object, key: str = "object", /, **more: object) -> Object:
    """The keys by which a step names this object."""
    place = {"namespace": namespace_of(obj)} if namespace_of(obj) else {}
    kind = obj["kind"].lower() if pod_template(obj) else kind_with_group(obj).lower()
    return {key: f"{kind}/{name_of(obj)}", **place, **more}


def creation_of(manifests: list[Object]) -> Object:
    return {"apply": {"objects": manifests, "missingNamespaces": "stub"}}


class SampleDriver:
    """One `Installation` holds it, and lends it to one trial after another.

    All that it does to the samples is also kept as steps, so that a finding can be written as a scenario.
    """

    def __init__(self, execution: Execution, subject: Subject, creations: Creations, setup: list[Object]) -> None:
        self._execution, self._creations, self._setup = execution, creations, setup
        self.subject, self.context = subject, execution.context
        self.api, self.record = self.context.client.api, execution.record
        self.patience = self.context.timeout  # how long an operator's timer is waited for
        self.steps: list[Object] = []  # what has been done since the samples were last cleared away
        self.faults: list[Attributed] = []  # the operator's loops, crashes and refused writes that nothing excuses
        self.is_spoiled = self.has_gaps = False
        self.leads: set[int] | None = None  # On a second try, it has what the first one noted in `new_leads`.
        self.new_leads: set[int] = set()
        self._live: dict[Identity, Object] = {}  # the manifests that have been applied
        self._looping: set[str] = set()  # the objects that an operator writes without end
        self._usual_kinds: Counter[str] = Counter()
        self._is_held_up: bool | None = None
        self._exits_from = time.monotonic()
        self.created_at = -math.inf
        self._kept: set[str] = set()  # the uids of the claims and Secrets that were there before the samples

    @cached_property
    def samples(self) -> list[Object]:
        """The custom resources that the server takes, each with its namespace."""
        taken = []
        for sample in copy.deepcopy(self.subject.custom_samples):
            if resource := self.context.view().find(sample["apiVersion"], sample["kind"]):
                namespace = sample["metadata"].pop("namespace", None) or self.subject.sample_namespace
                sample["metadata"] |= {"namespace": namespace} if resource.namespaced else {}
                if resource.namespaced:
                    self.context.writer.stub_namespace(namespace)
            if why := self._refusal(sample) if resource else "its kind is not served":
                self.leave_unjudged(f"the sample {title_of(sample)}: {why}")
            else:
                taken.append(sample)
        return taken

    @cached_property
    def reference(self) -> Operands:
        """What the samples make when nothing disturbs them. A fault that shows even then is for other shapes."""
        if not self.samples:
            raise NotJudged("the server takes none of the samples")
        made = self.create(self.samples)
        health = self.context.waiter.health(self.context.view())
        for fault in health.faults:
            if fault.fault not in (Fault.PANIC, Fault.REFUSED_WRITE):
                raise NotJudged(f"the operator is unhealthy: {summary_of(fault)}")
        if not made:
            raise NotJudged("the operator makes nothing of the samples")
        self._usual_kinds = Counter(key.kind for key, obj in made.items() if key.kind != "Job" and not is_finished(obj))
        self.context.waiter.allowances.note_caught(health.faults)
        self._exits_from = time.monotonic()
        self.clear()
        self.faults = []
        return made

    @property
    def knows_plain_faults(self) -> bool:
        """Whether the faults that the unchanged samples cause have been seen, and will not be noted again."""
        return "reference" in vars(self)

    @cached_property
    def noise(self) -> Noise:
        """The samples keep their names, since other names and labels hold them."""
        noise = Noise(self.reference, self.create(self.samples))
        self.clear()
        return noise

    @cached_property
    def fields(self) -> list[Field]:
        """The fields of the samples that can be set. Call this while no sample is there."""
        found = [
            item
            for number, sample in enumerate(self.samples)
            for item in fields.in_schema(self._schema_of(sample), sample, number)
        ]
        marks = {item: f"{MARK}/field-{number}-" for number, item in enumerate(found)}
        usable: list[Field] = []
        for item in found:
            tried = [(other, setting(other.kind, f"{marks[other]}x")) for other in (*usable, item)]
            tried = [(other, value) for other, value in tried if other.kind is not Kind.REPLICAS]
            if not self._refusal(with_settings(self.samples, tried)[item.sample]):
                usable.append(item)
        if guesses := [item for item in usable if item.is_guess]:
            tried = [(item, setting(item.kind, f"{marks[item]}x")) for item in guesses]
            made = self.create(with_settings(self.samples, tried))
            templates = json.dumps(list(map(pod_template, made.values())))
            self.clear()
            self.faults = []  # A guess may be no valid spec.
            usable = [item for item in usable if not item.is_guess or marks[item].partition("/")[2] in templates]
        return usable

    def create(self, manifests: list[Object], may_lack: bool = False) -> Operands:
        """Returns all that the samples have made, at rest. Raises NotJudged if the server refuses one.

        An operator can be busy in silence, so unless they `may_lack` some, all the usual operands are waited for.
        """
        if manifests:
            if not self._live:
                self.created_at, self._kept = time.monotonic(), set(self._claims_and_secrets())
            self._live |= {identity_of(obj): obj for obj in manifests}
            self.perform(creation_of(manifests))
        made = self.rest()
        if manifests and not may_lack and not self._is_usual(made):
            self.watch(lambda: self._is_usual(self.operands()))
            made = self.rest()
        return made

    def _is_usual(self, made: Operands) -> bool:
        return bool(made) and self._usual_kinds <= Counter(key.kind for key in made)

    def change(self, manifests: list[Object]) -> Operands:
        for step in self.patches([self._live[identity_of(obj)] for obj in manifests], manifests):
            self.perform(step)
        self._live |= {identity_of(obj): obj for obj in manifests}
        return self.rest()

    def patches(self, before: list[Object], after: list[Object]) -> list[Object]:
        """The steps that change live samples from the one spec to the other."""
        merges = [
            merge_patch(_with_defaults(old, new, self.read(old) or {}), new)
            for old, new in zip(before, after, strict=True)
        ]
        return [{"patch": step_on(obj, merge=merge)} for obj, merge in zip(after, merges, strict=True) if merge]

    def restart_operators(self) -> Operands:
        for number, operator in enumerate(self.operators()):
            if operator.kind in ("Deployment", "StatefulSet", "DaemonSet"):
                name = {"name": "restart"} if not number else {}
                self.perform({**name, "restart": step_on(operator.object), "timeout": START_TIMEOUT})
        return self.rest()

    def delete(self, objects: Iterable[Object]) -> None:
        """Unlike the step, this does not wait for them to go."""
        self.context.learn_new_kinds()  # The garbage collector would take half a minute to learn of a CRD.
        with self._execution.rounds.change("delete", self.patience, immediately=True):
            for obj in objects:
                self.steps.append({"delete": step_on(obj)})
                try:
                    self.api.delete(self.resource_of(obj), obj)
                except (Refused, WebhookUnavailable) as error:
                    raise NotJudged(f"{title_of(obj)} could not be deleted: {error.message}") from None

    def delete_samples(self, manifests: Sequence[Object]) -> Operands:
        """The last goes first, since it may need the earlier ones in order to go."""
        for manifest in reversed(manifests):
            if self.read(manifest):
                self.delete([manifest])
                self.rest()
        return self.operands()

    def clear(self) -> None:
        """Remove the samples and all that they have made, by force where the operator does not."""
        self.note_faults()
        manifests = list(self._live.values())
        if manifests:
            left = [*self.delete_samples(manifests).values(), *filter(None, map(self.read, manifests))]
            places = set(map(namespace_of, manifests))
            new = [obj for uid, obj in self._claims_and_secrets().items() if uid not in self._kept]
            left += [obj for obj in new if obj["kind"] == CLAIMS.kind or namespace_of(obj) in places]
            if left:
                self.delete(left)
                for obj in filter(None, map(self.read, left)):
                    if finalizers_of(obj) and obj["kind"] != CLAIMS.kind:
                        self.api.patch(self.resource_of(obj), obj, {"metadata": {"finalizers": None}})
                self._require_gone(left)
                self.rest()
        self._live, self.steps, self.created_at = {}, [], time.monotonic()

    def perform(self, step: Object) -> None:
        """The caller has waited for rest. Raises NotJudged if the step fails."""
        self.steps.append(step)
        try:
            parsed = Step.model_validate(copy.deepcopy(step) | {"immediately": True})
            self._past_loops(lambda: self._execution.perform(parsed))
        except ExpectationFailed as failure:
            raise NotJudged(f"`{parsed}` failed: {failure.findings[0].message}") from None

    # A slow machine only makes the wait longer.
    @retry(retry=retry_if_exception_type(OutOfTime), stop=stop_after_delay(_SECONDS_FOR_REST), reraise=True)
    def rest(self) -> Operands:
        self._past_loops(lambda: self.context.await_rest("the operator to rest"))
        return self.operands()

    def watch(self, is_done: Callable[[], object]) -> None:
        """Return once it is done, or once a timer has had its chance."""

        def check() -> object:
            self.context.waiter.check_health()
            return is_done()

        wait_until(check, self.patience, longest_pause=1)

    def comes_true(self, check: Callable[[], object]) -> bool:
        """Whether it is true at rest, once a timer has had its chance."""
        if not check():
            self.watch(check)
            self.rest()
        return bool(check())

    def lasting(self, find: Callable[[], list[T]]) -> list[T]:
        """What is still found once a timer has had its chance. A second try need not give it that again."""
        if self.leads is None and find():
            self.watch(lambda: not find())
            self.rest()
        return find()

    def lasting_past_stages(self, find: Callable[[], list[T]]) -> list[T]:
        """As `lasting`, and again for as long as the operator changes a workload meanwhile, as in a slow rollout."""
        for _ in range(_MOST_STAGES):
            before = _workload_specs(self.operands())
            if not (found := self.lasting(find)) or _workload_specs(self.operands()) == before:
                break
        return found

    def operands(self, even_looping: bool = False) -> Operands:
        view = self.context.view()
        self.context.cluster.pods.update_record(view, is_exact=True)
        made = self._creations.since(self.created_at, view)
        return {key: obj for key, obj in made.items() if even_looping or str(self._key_of(obj)) not in self._looping}

    def workloads(self, operands: Operands) -> list[Workload]:
        view = self.context.view()
        makers = [obj for obj in operands.values() if pod_template(obj) and obj["kind"] in (*CONTROLLERS, "Pod")]
        return [workload for obj in makers for workload in workloads_of(view, obj)]

    def operators(self) -> list[Workload]:
        return self.context.waiter.health(self.context.view()).operators

    def read(self, obj: Object) -> Object | None:
        return self.api.get(self.resource_of(obj), namespace_of(obj), name_of(obj))

    def resource_of(self, obj: Object) -> Resource:
        if resource := self.context.client.discovery.find(obj["apiVersion"], obj["kind"]):
            return resource
        raise NotJudged(f"{obj['kind']} is no longer served")

    def sample_behind(self, obj: Object) -> int | None:
        """The place among the samples of the one that owns the object, if one does."""
        owners = {(item["kind"], item["name"]) for item in all_owners(self.context.view(), obj)}
        return next((n for n, sample in enumerate(self.samples) if (sample["kind"], name_of(sample)) in owners), None)

    def last_warnings(self) -> tuple[str, ...]:
        lines = last_warnings(self.context.view())
        return ("the operator's last warnings:", *(f"  {line}" for line in lines)) if lines else ()

    def says_it_waits(self, manifests: Sequence[Object] = ()) -> bool:
        return any(says_it_waits(self.read(obj) or {}) for obj in manifests or self.samples)

    def responds_to(self, manifests: list[Object]) -> bool:
        """Whether this change, with more replicas besides, reaches any workload."""
        before = {key: obj for key, obj in self.operands().items() if pod_template(obj)}
        counts = [(item, fields.value_of(manifests, item)) for item in self.fields if item.kind is Kind.REPLICAS]
        # Two more keep an odd number odd.
        scaled = with_settings(manifests, [(item, count + 2) for item, count in counts if isinstance(count, int)])

        def has_changed() -> bool:
            now = {key: obj for key, obj in self.operands().items() if pod_template(obj)}
            return any(item.actual for item in self.noise.differences(before, now))

        steps = list(self.steps)
        with suppress(NotJudged):
            self.change(scaled)
        self.steps = steps
        return self.comes_true(has_changed)

    def is_held_up(self) -> bool:
        """Whether the operator says that it waits, and takes no change. Its application may be what it waits for,
        which never answers while operands only appear to run. Call this while no sample is there.
        """
        if self._is_held_up is None:
            _ = self.noise, self.fields
            self.create(self.samples)
            self._is_held_up = self.says_it_waits() and not self.responds_to(self.samples)
            self.clear()
        return self._is_held_up

    def pod_ban(self) -> list[Object]:
        """Quotas that admit no new pod beside the samples. With no pods, an operator has no application to wait for."""
        places = dict.fromkeys(filter(None, map(namespace_of, self.samples)))
        quota = {"apiVersion": QUOTAS.api_version, "kind": QUOTAS.kind, "spec": {"hard": {"pods": "0"}}}
        return [quota | {"metadata": {"name": _POD_BAN, "namespace": namespace}} for namespace in places]

    def leave_unjudged(self, what: str) -> None:
        self.has_gaps = True
        self.context.draft.note(NoteKind.NOT_EXERCISED, clip(one_line(what), 300))

    def report(self, obj: Object, finding: Finding, *checks: Object, steps: list[Object] | None = None) -> Attributed:
        """The `checks` fail after the `steps`, which are by default those that were performed, until it is mended."""
        self.context.cluster.pods.update_record(view := self.context.view(), is_exact=True)
        writers = self.record.writers(self._key_of(obj), self.created_at)
        if writer := next((name for name in writers if name != THE_TEST), ""):
            finding = replace(finding, details=(*finding.details, f"{title_of(obj)} was last written by {writer}"))
        found = attribute_to_operand(view, obj, finding, next(iter(self.samples), obj))
        return replace(found, scenario=[*self._setup, *(self.steps if steps is None else steps), *checks])

    def note_faults(self) -> None:
        """Add the crashes and the refused writes since the last call to `faults`."""
        view = self.context.view()
        health = self.context.waiter.health(view)
        exits = [entry for entry in self.record.since(self._exits_from) if isinstance(entry, Exit)]
        crashed = [item for item in health.operators if any(is_pod_of(item, entry.pod) for entry in exits)]
        found = [fault for item in crashed for fault in judge_workload(view, item, ("Running",))]
        found += [fault for fault in health.faults if fault.fault or not found]
        self._exits_from = time.monotonic()
        found = [fault for fault in found if _POD_BAN not in fault.message]
        self._add_faults(fault for fault in found if fault.cause in (Cause.CRASHED, Cause.REJECTED))

    def _add_faults(self, faults: Iterable[Finding]) -> None:
        view, faults = self.context.view(), list(faults)
        self.context.waiter.allowances.note_caught(faults)
        running = [{"expect": step_on(item.object, "pods")} for item in self.operators()] if faults else []
        done = ("what was done:", *(f"  {_describe(step)}" for step in self.steps))
        for fault in faults:
            found = attribute(view, replace(fault, details=(*fault.details, *done)), self.subject.objects)
            self.faults.append(replace(found, scenario=[*self._setup, *self.steps, *running]))

    def _past_loops(self, wait: Callable[[], object]) -> None:
        """A loop is noted as a fault, and the wait goes on without its object."""
        for _ in range(2):
            try:
                wait()
                return
            except ExpectationFailed as failure:
                if failure.cause is not Cause.LOOPING:
                    raise
                kinds = {text.partition("/")[0] for text in self._looping}
                self._looping |= {finding.subject for finding in failure.findings}
                self.context.waiter.allowances.note_caught(failure.findings)
                # A copy of a sample loops as the sample does, which is no new fault.
                new = [item for item in failure.findings if item.subject.partition("/")[0] not in kinds]
                # Each pass of one loop may rewrite many objects. Those that change are what drives it.
                self._add_faults([item for item in new if WRITES_IN_VAIN not in item.details] or new)
        raise NotJudged("the operator never comes to rest")

    def _require_gone(self, objects: list[Object]) -> None:
        def left() -> Iterator[Object]:
            return (obj for obj in objects if uid_of(self.read(obj) or {}) == uid_of(obj))

        self.watch(lambda: not any(left()))
        for obj in left():
            raise NotJudged(f"{title_of(obj)} could not be cleared away for the next try")

    def _claims_and_secrets(self) -> dict[str, Object]:
        """StatefulSets and Certificates leave these behind, and the next try would find them."""
        view = self.context.view()
        return {uid_of(obj): obj for resource in (CLAIMS, SECRETS) for obj in view.items(resource)}

    def _refusal(self, manifest: Object) -> str:
        """Why the server would refuse the object; empty if it would not, or if it cannot tell without making it."""
        try:
            self.api.create(self.resource_of(manifest), manifest, dryRun="All")
        except Refused as error:
            return "" if "dry run" in error.message else error.message
        except WebhookUnavailable:
            return ""
        return ""

    def _schema_of(self, sample: Object) -> Object:
        crd = self.api.get(CRDS, None, self.resource_of(sample).crd_name)
        versions = [item for item in maps(crd, "spec", "versions") if item["name"] == version_of(sample["apiVersion"])]
        return dig(next(iter(versions), {}), "schema", "openAPIV3Schema") or {}

    def _key_of(self, obj: Object) -> ObjectKey:
        return ObjectKey.of(self.resource_of(obj), namespace_of(obj), name_of(obj))


def _with_defaults(old: Object, new: Object, live: Object) -> Object:
    """`old`, with what the live object has where `new` sets a field for the first time.

    An operator may have written its defaults there. A new sample would not get them, so the patch must remove them.
    """
    known = dict(old)
    for key in new.keys() & live.keys():
        if key not in old:
            known[key] = live[key]
        elif all(isinstance(side[key], dict) for side in (old, new, live)):
            known[key] = _with_defaults(old[key], new[key], live[key])
    return known


def _workload_specs(operands: Operands) -> dict[str, Object]:
    return {uid_of(obj): obj["spec"] for obj in operands.values() if pod_template(obj)}


def _describe(step: Object) -> str:
    if "apply" in step:
        times = f", {step['apply']['repeat']} times" if "repeat" in step["apply"] else ""
        return f"create {', '.join(map(title_of, step['apply']['objects']))}{times}"
    merge = dig(step, "patch", "merge")
    return str(Step.model_validate(copy.deepcopy(step))) + (f" with {clip(json.dumps(merge), 300)}" if merge else "")
