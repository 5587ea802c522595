"""Sends a source's objects in an order that works, and gathers what the server refuses."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from pytest_opregress.checks.findings import ExpectationFailed, Finding
from pytest_opregress.checks.replicas import rejected
from pytest_opregress.clusters.cluster import Cluster
from pytest_opregress.kube.api import ApiError
from pytest_opregress.kube.objects import Object, name_of, namespace_of, pod_template, title_of
from pytest_opregress.kube.resources import SECRETS, Resource, group_of, is_built_in
from pytest_opregress.kube.watch import THREAD_PREFIX
from pytest_opregress.runner.applying import stubs, unanswerable
from pytest_opregress.runner.applying.writer import Writer
from pytest_opregress.runner.waiting import Goal, Waiter
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.scenario.steps import Apply
from pytest_opregress.sources.source import Sources

NAMESPACES, DEFINITIONS, RULES, OTHERS, WORKLOADS, CUSTOM, HOOKS = range(7)
_STAGES = {
    "Namespace": NAMESPACES,
    "CustomResourceDefinition": DEFINITIONS,
    **dict.fromkeys(("ResourceQuota", "LimitRange", "PriorityClass", "RuntimeClass", "ServiceAccount"), RULES),
    # Sent earlier, these would block the objects that their own pods need.
    **dict.fromkeys(("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "APIService"), HOOKS),
}
AT_ONCE = 10


def _stage(obj: Object) -> int:
    if not is_built_in(obj["apiVersion"]):
        return CUSTOM
    return _STAGES.get(obj["kind"], WORKLOADS if pod_template(obj) else OTHERS)


class Applier:
    def __init__(
        self, cluster: Cluster, sources: Sources, writer: Writer, waiter: Waiter, note: Callable[[str], None]
    ) -> None:
        self._cluster, self._sources, self._writer, self._waiter, self._note = (
            cluster,
            sources,
            writer,
            waiter,
            note,
        )

    def apply(self, step: Apply, default_namespace: str, timeout: float) -> None:
        objects = self._prepare(step, default_namespace)
        namespace = step.namespace or default_namespace
        if step.namespace:
            self._writer.ensure_namespace(step.namespace)
        if step.repeat or step.refused:
            findings = list(self._send_repeatedly(objects, step, namespace))
        else:
            findings = []
            for stage, members in groupby(sorted(objects, key=_stage), _stage):
                batch = list(members)
                findings += self._send(
                    self._stubs_for(stage, batch, objects, step, namespace), step, namespace, timeout
                )
                if stage == CUSTOM and not findings:
                    self._await_kinds(batch, timeout)
                findings += self._send(batch, step, namespace, timeout)
        if findings:
            raise ExpectationFailed(findings)

    def _prepare(self, step: Apply, default_namespace: str) -> list[Object]:
        rendered = self._sources.render(step, default_namespace, self._served_apis)
        notes, objects = rendered.notes, rendered.objects
        for obj in objects:
            self._cluster.redactor.learn(obj)
            self._cluster.request.images.substitute(obj)
        self._cluster.provide_images(objects)
        if not self._cluster.runs_containers:
            answerable = unanswerable.leave_out(objects)
            notes, objects = notes + answerable.notes, answerable.objects
        for note in notes:
            self._note(note)
        return objects

    def _served_apis(self) -> list[str]:
        resources = list(self._cluster.discovery.resources())
        return sorted({name for item in resources for name in (item.api_version, f"{item.api_version}/{item.kind}")})

    def _stubs_for(
        self, stage: int, batch: list[Object], everything: list[Object], step: Apply, namespace: str
    ) -> list[Object]:
        api, discovery = self._cluster.api, self._cluster.discovery
        made: list[Object] = []
        if stage == WORKLOADS and step.missing_secrets == "stub":
            made += stubs.secrets(batch, namespace, lambda *place: api.get(SECRETS, *place))
        if stage == WORKLOADS and step.missing_volumes == "stub":
            made += stubs.volumes(everything, namespace)
        if stage == CUSTOM and step.missing_crds == "stub":
            defined = {(resource.group, resource.kind) for resource in discovery.resources()}
            made += stubs.crds([obj for obj in batch if (group_of(obj["apiVersion"]), obj["kind"]) not in defined])
        for obj in made:
            self._note(f"stubbed {title_of(obj)}")
        return made

    def _await_kinds(self, objects: list[Object], timeout: float) -> None:
        """A running operator may still be about to define them."""

        def unserved() -> list[Finding]:
            kinds = {(obj["apiVersion"], obj["kind"]): obj for obj in objects}
            return [self._not_served(obj) for key, obj in kinds.items() if not self._cluster.discovery.find(*key)]

        try:
            self._waiter.wait(Goal("the custom kinds to be served", lambda _: unserved(), timeout))
        except ExpectationFailed:
            return  # sending reports each object

    def _send(self, objects: list[Object], step: Apply, namespace: str, timeout: float) -> list[Finding]:
        findings, written = [], []
        for obj in objects:
            if not (resource := self._place(obj, step, namespace)):
                if step.unserved_apis == "skip" and is_built_in(obj["apiVersion"]):
                    self._note(f"skipped {title_of(obj)}: {self._not_served(obj).message}")
                else:
                    findings.append(self._not_served(obj))
                continue
            try:
                self._writer.write(resource, obj, timeout)
                written.append(obj)
            except ApiError as error:
                if not error.is_refusal:
                    raise
                findings.append(rejected(title_of(obj), title_of(obj), error.message, obj))
        self._writer.await_effect(written)
        return findings

    def _place(self, obj: Object, step: Apply, namespace: str) -> Resource | None:
        """Find the object's resource, and settle its namespace."""
        resource = self._cluster.discovery.find(obj["apiVersion"], obj["kind"])
        if resource and not resource.namespaced:
            obj["metadata"].pop("namespace", None)
        elif resource:
            obj["metadata"]["namespace"] = own = namespace_of(obj) or namespace
            if step.missing_namespaces == "stub" and own != namespace and self._stub_namespace(own):
                self._note(f"stubbed namespace/{own}")
        return resource

    def _stub_namespace(self, name: str) -> bool:
        try:
            return self._writer.ensure_namespace(name)
        except ApiError as error:
            if not error.is_refusal:
                raise
            return False  # the object that names it is refused in turn

    def _not_served(self, obj: Object) -> Finding:
        api_version, kind = obj["apiVersion"], obj["kind"]
        others = [item.api_version for item in self._cluster.discovery.resources() if item.kind == kind]
        if others:
            hint = f"move it to {others[0]}"
        elif is_built_in(api_version):
            hint = "drop it: this version has no such kind"
        else:
            hint = "apply its CRD first, or set `missingCRDs: stub`"
        message = f"Kubernetes {self._cluster.version} does not serve {api_version} {kind}"
        title = title_of(obj)
        return Finding(
            Cause.API_NOT_SERVED,
            title,
            message,
            (),
            hint,
            title,
            gist=frozenset([api_version]),
            objects=(obj,),
        )

    def _send_repeatedly(self, objects: list[Object], step: Apply, namespace: str) -> Iterator[Finding]:
        """All at once and with no retry, or a rate limit would never show."""
        requests = []
        for obj in sorted(objects, key=_stage):
            if not (resource := self._place(obj, step, namespace)):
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
                    self._cluster.api.send_once("POST", resource.path(namespace_of(obj)), obj)
                else:
                    self._writer.write(resource, obj, 0)
            except ApiError as error:
                if not error.is_refusal:
                    raise
                return obj, error.message
            return None

        with ThreadPoolExecutor(AT_ONCE if step.repeat else 1, THREAD_PREFIX) as pool:
            refusals = list(filter(None, pool.map(send, requests)))
        if step.refused and (wanted := sum(step.refused in message for _, message in refusals)):
            self._note(f"the server refused {wanted} of {len(requests)} requests with {step.refused!r}")
        elif refusals:
            obj, message = refusals[0]
            yield rejected(
                f"{title_of(obj)} ({len(refusals)} of {len(requests)} requests)", title_of(obj), message, obj
            )
        elif step.refused:
            message = f"expected a refusal with {step.refused!r}, actual: all {len(requests)} requests were accepted"
            yield Finding(Cause.MISMATCH, ", ".join(dict.fromkeys(map(title_of, objects))), message)
