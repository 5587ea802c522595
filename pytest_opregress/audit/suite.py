"""Runs the team's own suite for --audit-command, and keeps the workloads that the operator makes meanwhile."""

import fcntl
import math
import os
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_opregress.audit.behaviour.operands import Creations
from pytest_opregress.checks.workloads import CONTROLLERS
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.errors import Refused, WebhookUnavailable
from pytest_opregress.kube.objects import (
    Identity,
    Object,
    controller_of,
    identity_of,
    is_terminating,
    namespace_of,
    pod_template,
    uid_of,
)
from pytest_opregress.kube.placement import with_daemon_tolerations
from pytest_opregress.kube.pod_rules import next_pod
from pytest_opregress.kube.resources import PODS, is_built_in
from pytest_opregress.kube.watch import Watch
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.view import present_revision
from pytest_opregress.processes.threads import THREAD_PREFIX, wait_until
from pytest_opregress.results.record import Entry, Request
from pytest_opregress.runner.steps import run

SUITE_SECONDS = 3600
_RETRY_SECONDS = 0.5
_LACKS_ACCOUNT = re.compile(r"error looking up service account|No API token found")
_SAYS_NOTHING = re.compile(rf'{_LACKS_ACCOUNT.pattern}|being terminated|namespaces "[^"]*" not found|status unknown')


@dataclass
class Template:
    """One version of a workload's pod template, and what admission said to it while it was there."""

    workload: Object
    seen_at: float
    admitted: Object | None = None
    refusal: str = ""  # the last one. It counts only if the pod was never admitted.
    replaced_at: float = math.inf
    is_gone: bool = False

    @property
    def is_answered(self) -> bool:
        """False if its namespace or its account was gone, or not yet there, at every try."""
        return bool(self.admitted or self.refusal)

    @property
    def pod(self) -> Object:
        pod = next_pod(self.workload)
        return pod | {"spec": with_daemon_tolerations(pod["spec"])} if self.workload["kind"] == "DaemonSet" else pod


class SuiteRun:
    """One run of the command on one shape. A suite deletes what it made, so each template is taken as it appears."""

    def __init__(self, context: StepContext, creations: Creations, admitting_namespace: str | None) -> None:
        """With an `admitting_namespace`, pods are tried there, since the shape's rule holds only there."""
        self._context, self._creations, self._admitting_namespace = context, creations, admitting_namespace
        self._seen: list[Template] = []
        self._latest: dict[Identity, Template] = {}
        self._requests: list[Request] = []  # the suite's writes to custom resources
        self._news, self._is_over = threading.Event(), False
        self.templates: list[Template] = []  # the operator's, once the command has ended

    def has_seen(self, obj: Object) -> bool:
        """Whether the suite or the operator made this workload while the command ran."""
        return any(uid_of(obj) == uid_of(template.workload) for template in self._seen)

    def run(self, command: str) -> run.Finished:
        """Raises HarnessError."""
        context = replace(self._context, timeout=SUITE_SECONDS)
        with self._alone_in(Path.cwd()), ExitStack() as stack:
            started = time.monotonic()
            context.cluster.request.record.follow(self._note_write)
            trying = stack.enter_context(ThreadPoolExecutor(1, THREAD_PREFIX)).submit(self._try_admission)
            stack.callback(self._end)
            watches = self._watch(stack)
            done = run.execute(context, ["sh", "-c", command], Path.cwd())
            with suppress(HarnessError):  # A suite need not wait for what it has asked of the operator.
                wait_until(context.waiter.are_programs_at_rest, context.waiter.timing.timeout, longest_pause=0.5)
        trying.result()
        for failure in filter(None, (watch.failure for watch in watches)):
            raise HarnessError(f"lost sight of the operator's workloads: {failure}")
        context.cluster.pods.update_record(view := context.view(), is_exact=True)
        self.templates = [
            item
            for item in self._seen
            if self._creations.includes(view, item.workload, started) and not self._was_only_a_draft(item)
        ]
        return done

    @contextmanager
    def _alone_in(self, folder: Path) -> Iterator[None]:
        """Two copies of a suite would share its files. KUTTL, for one, writes its kubeconfig there."""
        descriptor = os.open(folder, os.O_RDONLY)

        def is_locked() -> bool:
            self._context.waiter.check_health()
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            return False

        try:
            wait_until(is_locked, math.inf, longest_pause=0.2)
            yield
        finally:
            os.close(descriptor)

    def _watch(self, stack: ExitStack) -> list[Watch]:
        context, view = self._context, self._context.view()
        resources = [*CONTROLLERS.values(), PODS, *filter(None, [view.resolve("cronjob")])]
        since = present_revision(context.cluster)
        older = {uid_of(obj) for resource in resources for obj in view.items(resource)}

        def observe(obj: Object, is_gone: bool) -> None:
            owner = controller_of(obj)
            # An operator may make its own Deployment the owner of an operand, so the kind counts too.
            is_derived = obj["kind"] in ("Pod", "ReplicaSet", "Job") and owner and is_built_in(owner["apiVersion"])
            if uid_of(obj) not in older and not is_derived:
                self._observe(obj, is_gone)

        watches = [Watch(context.client.api, resource, observe, since=since) for resource in resources]
        for watch in watches:
            stack.callback(watch.stop)
        return watches

    def _observe(self, obj: Object, is_gone: bool) -> None:
        last = self._latest.get(identity_of(obj))
        if is_gone or is_terminating(obj):
            if last and uid_of(last.workload) == uid_of(obj):
                last.is_gone = True
        elif not last or _version_of(obj) != _version_of(last.workload):
            self._latest[identity_of(obj)] = new = Template(obj, time.monotonic())
            self._seen.append(new)
            if last:
                last.replaced_at, last.is_gone = new.seen_at, True
            self._news.set()

    def _note_write(self, entry: Entry) -> None:
        if not isinstance(entry, Request) or is_built_in(entry.key.resource.api_version):
            return
        if entry.is_by_the_test and entry.is_accepted_write:
            self._requests.append(entry)

    def _was_only_a_draft(self, template: Template) -> bool:
        """An operator may build a workload in several writes. No custom resource beside it has then changed."""
        nearby = [item for item in self._requests if item.key.namespace in ("", namespace_of(template.workload))]
        was_asked = any(template.seen_at < item.time < template.replaced_at for item in nearby)
        return template.replaced_at < math.inf and not was_asked

    def _end(self) -> None:
        self._is_over = True
        self._news.set()

    def _try_admission(self) -> None:
        """A refused pod is tried for as long as its workload is there, since its account or its rights may follow."""
        tried = 0
        while not self._is_over or tried < len(self._seen):
            self._news.wait(_RETRY_SECONDS)
            self._news.clear()
            seen = list(self._seen)
            for template in (*seen[tried:], *(item for item in seen[:tried] if not (item.admitted or item.is_gone))):
                answer = self._admit(template)
                if not isinstance(answer, str):
                    template.admitted = answer
                elif answer and not _SAYS_NOTHING.search(answer):
                    template.refusal = answer
            tried = len(seen)

    def _admit(self, template: Template) -> Object | str:
        """The pod as admitted, or the refusal, which is empty if a webhook did not answer."""
        if template.workload["kind"] == "Pod" and not self._admitting_namespace:
            return template.workload
        pod, platform = template.pod, self._context.cluster.request.platform
        pod["metadata"]["namespace"] = self._admitting_namespace or pod["metadata"]["namespace"]
        answer = self._dry_run(pod)
        # Only a platform's own rules depend on whose pod it is.
        if isinstance(answer, str) and _LACKS_ACCOUNT.search(answer) and not platform.rule_kinds:
            pod["spec"] |= {"serviceAccountName": "default", "serviceAccount": "default"}
            return self._dry_run(pod)
        return answer

    def _dry_run(self, pod: Object) -> Object | str:
        try:
            return self._context.cluster.request.platform.dry_run(self._context.client, pod)
        except Refused as error:
            return error.message
        except WebhookUnavailable:
            return ""


def _version_of(workload: Object) -> object:
    """The scheduler keeps changing a bare pod, which the operator cannot move any more."""
    template = None if workload["kind"] == "Pod" else pod_template(workload)
    return uid_of(workload), template, workload["spec"].get("replicas")
