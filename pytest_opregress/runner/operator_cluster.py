"""The object that the `operator_cluster` fixture gives to a test."""

import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from pydantic import ValidationError

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import FIELD_MANAGER
from pytest_opregress.kube.errors import require_allowed
from pytest_opregress.live.barriers import await_kinds_seen
from pytest_opregress.live.environment import command_environment
from pytest_opregress.processes.threads import THREAD_PREFIX
from pytest_opregress.redaction import commands, manifests
from pytest_opregress.runner.execution import Execution
from pytest_opregress.scenario import secrets, wording
from pytest_opregress.scenario.fields import Context, parse_timeout
from pytest_opregress.scenario.steps import Step

if TYPE_CHECKING:
    from kubernetes.client import ApiClient

StrPath = str | os.PathLike[str]
Duration = float | str | None
Nodes = str | Sequence[str]
Manifest = Mapping[str, Any]
Values = StrPath | Manifest | Sequence[StrPath | Manifest] | None


class StepOptions(TypedDict, total=False):
    """What every method that changes the cluster takes."""

    name: str | None
    timeout: Duration
    immediately: bool


class ExpectOptions(TypedDict, total=False):
    """What every expectation takes."""

    name: str | None
    timeout: Duration
    namespace: str | None
    holds: Duration
    transient: bool


class OperatorCluster:
    """A cluster in the marker's shape, with a method for each step and expectation of a scenario.

    A failed step raises ExpectationFailed, an AssertionError. Anything else that goes wrong raises HarnessError.
    """

    def __init__(self, execution: Execution, folders: Sequence[Path], kubectl: str | None) -> None:
        self._execution, self._folders, self._kubectl = execution, folders, kubectl
        self._has_given_kubeconfig = False
        self._threads_before = set(threading.enumerate())

    def apply(
        self,
        path: StrPath | Manifest | Sequence[Manifest] | None = None,
        *,
        objects: Sequence[Manifest] | None = None,
        namespace: str | None = None,
        ref: str | None = None,
        values: Values = None,
        release: str | None = None,
        skip: Sequence[str] | None = None,
        missing_crds: str | None = None,
        missing_secrets: str | None = None,
        missing_namespaces: str | None = None,
        missing_volumes: str | None = None,
        cluster_scoped: str | list[str] | None = None,
        unserved_apis: str | None = None,
        repeat: int | None = None,
        refused: str | None = None,
        **step: Unpack[StepOptions],
    ) -> None:
        """Create or update the objects at a path, or the given object or objects."""
        __tracebackhide__ = True
        if isinstance(path, Mapping | list | tuple):
            path, objects = None, [path] if isinstance(path, Mapping) else path
        options = _given(path=self._locate(path), objects=objects, ref=ref, namespace=namespace, skip=skip)
        options |= _given(values=self._locate(values), release=release, repeat=repeat, refused=refused)
        options |= _given(missingCRDs=missing_crds, missingSecrets=missing_secrets, unservedAPIs=unserved_apis)
        options |= _given(missingNamespaces=missing_namespaces, missingVolumes=missing_volumes)
        options |= _given(clusterScoped=cluster_scoped)
        self._perform(apply=options, **step)

    def install(
        self,
        path: StrPath | None = None,
        *,
        chart: str | None = None,
        version: str | None = None,
        ref: str | None = None,
        release: str | None = None,
        namespace: str | None = None,
        values: Values = None,
        server_side: bool | None = None,
        install_mode: str | None = None,
        target_namespaces: str | Sequence[str] | None = None,
        skip: Sequence[str] | None = None,
        missing_crds: str | None = None,
        missing_secrets: str | None = None,
        missing_namespaces: str | None = None,
        missing_volumes: str | None = None,
        cluster_scoped: str | list[str] | None = None,
        unserved_apis: str | None = None,
        refused: str | None = None,
        **step: Unpack[StepOptions],
    ) -> None:
        """Install or upgrade as a user does: with Helm, with kubectl, or by OLM's rules."""
        __tracebackhide__ = True
        options = _given(path=self._locate(path), chart=chart, version=version, ref=ref, release=release)
        options |= _given(namespace=namespace, values=self._locate(values), skip=skip, refused=refused)
        options |= _given(serverSide=server_side, installMode=install_mode, targetNamespaces=target_namespaces)
        options |= _given(missingCRDs=missing_crds, missingSecrets=missing_secrets, unservedAPIs=unserved_apis)
        options |= _given(missingNamespaces=missing_namespaces, missingVolumes=missing_volumes)
        options |= _given(clusterScoped=cluster_scoped)
        self._perform(install=options, **step)

    def uninstall(self, release: str, *, namespace: str | None = None, **step: Unpack[StepOptions]) -> None:
        """Remove a release in its installer's own way, hooks included."""
        __tracebackhide__ = True
        self._perform(uninstall=_given(release=release, namespace=namespace), **step)

    def patch(
        self,
        object: str,
        merge: Manifest,
        *,
        namespace: str | None = None,
        refused: str | None = None,
        **step: Unpack[StepOptions],
    ) -> None:
        __tracebackhide__ = True
        self._perform(patch=_given(object=object, merge=merge, namespace=namespace, refused=refused), **step)

    def delete(
        self, object: str, *, namespace: str | None = None, refused: str | None = None, **step: Unpack[StepOptions]
    ) -> None:
        """Delete KIND/NAME, and wait until it is gone."""
        __tracebackhide__ = True
        self._perform(delete=_given(object=object, namespace=namespace, refused=refused), **step)

    def nodes(
        self,
        select: Nodes | None = None,
        *,
        labels: Mapping[str, str | None] | None = None,
        taints: Sequence[str] | None = None,
        cordon: bool | None = None,
        ready: bool | None = None,
        remove: bool | None = None,
        add: Mapping[str, Any] | None = None,
        **step: Unpack[StepOptions],
    ) -> None:
        """Change or remove the selected nodes, or add a group. Labels are merged; taints replace the present ones."""
        __tracebackhide__ = True
        options = _given(select=select, labels=labels, taints=taints, cordon=cordon)
        self._perform(nodes=options | _given(ready=ready, remove=remove, add=add), **step)

    def restart(
        self,
        object: str,
        *,
        namespace: str | None = None,
        allow_empty: bool | None = None,
        **step: Unpack[StepOptions],
    ) -> None:
        """Start a rolling restart, and wait until it is complete."""
        __tracebackhide__ = True
        self._perform(restart=_given(object=object, namespace=namespace, allowEmpty=allow_empty), **step)

    def interrupt(
        self, pods: str, *, after_writes: int, namespace: str | None = None, **step: Unpack[StepOptions]
    ) -> None:
        """Have that operator killed once, after this many more writes."""
        __tracebackhide__ = True
        self._perform(interrupt=_given(pods=pods, namespace=namespace, afterWrites=after_writes), **step)

    def drain(self, nodes: Nodes, **step: Unpack[StepOptions]) -> None:
        __tracebackhide__ = True
        self._perform(drain=nodes, **step)

    def run(self, command: StrPath | Sequence[StrPath], *arguments: StrPath, **step: Unpack[StepOptions]) -> str:
        """Run a command with KUBECONFIG set, and return its output. It must exit 0."""
        __tracebackhide__ = True
        words = [command] if isinstance(command, str | os.PathLike) else list(command)
        return self._perform(run=[*words, *arguments], **step)

    def expect_pods(
        self,
        pods: str,
        *,
        state: str | Sequence[str] | None = None,
        count: int | str | None = None,
        nodes: Nodes | None = None,
        pinned: bool | None = None,
        every_node: Nodes | None = None,
        only_if_on: Nodes | None = None,
        allow_empty: bool | None = None,
        restarts: int | str | None = None,
        cel: str | None = None,
        **more: Unpack[ExpectOptions],
    ) -> None:
        __tracebackhide__ = True
        options = _given(pods=pods, state=state, count=count, nodes=nodes, pinned=pinned, everyNode=every_node)
        options |= _given(onlyIfOn=only_if_on, allowEmpty=allow_empty, restarts=restarts, cel=cel)
        self._expect(**options, **more)

    def expect_object(
        self,
        object: str,
        matches: Manifest | None = None,
        *,
        cel: str | None = None,
        absent: bool = False,
        labels: str | Mapping[str, str] | None = None,
        count: int | str | None = None,
        **more: Unpack[ExpectOptions],
    ) -> None:
        __tracebackhide__ = True
        self._expect(object=object, matches=matches, cel=cel, absent=absent, labels=labels, count=count, **more)

    def expect_unchanged(self, object: str, *, since: str, **more: Unpack[ExpectOptions]) -> None:
        """`since` is the `name` of an earlier step."""
        __tracebackhide__ = True
        self._expect(unchanged=object, since=since, **more)

    def expect_event(
        self,
        event: str,
        *,
        absent: bool = False,
        since: str | None = None,
        **more: Unpack[ExpectOptions],
    ) -> None:
        __tracebackhide__ = True
        self._expect(event=event, absent=absent, since=since, **more)

    def expect_log(
        self,
        log: str,
        of: str,
        *,
        absent: bool = False,
        since: str | None = None,
        **more: Unpack[ExpectOptions],
    ) -> None:
        __tracebackhide__ = True
        self._expect(log=log, of=of, absent=absent, since=since, **more)

    def expect_wiring(
        self,
        wiring: str | Sequence[str] = "all",
        **more: Unpack[ExpectOptions],
    ) -> None:
        __tracebackhide__ = True
        parts = wiring if isinstance(wiring, str) else list(wiring)
        self._expect(wiring=parts, **more)

    @property
    def kubeconfig(self) -> Path:
        """An administrator's kubeconfig for this cluster."""
        self._has_given_kubeconfig = True
        return self._execution.context.cluster.kubeconfig

    @cached_property
    def api_client(self) -> "ApiClient":
        """A client of the `kubernetes` package, as administrator."""
        from kubernetes import client

        endpoint = self._execution.context.client.api.endpoint
        configuration = client.Configuration()
        configuration.host, configuration.ssl_ca_cert = endpoint.url, str(endpoint.authority)
        configuration.proxy = None  # The package would send even loopback requests to HTTPS_PROXY.
        if endpoint.certificate:
            configuration.cert_file, configuration.key_file = str(endpoint.certificate), str(endpoint.key)
        api_client = client.ApiClient(configuration)
        api_client.user_agent += f" {FIELD_MANAGER}"  # Its writes are then not taken for unannounced changes.
        if endpoint.token:
            # Releases of the package disagree on the name of this key.
            configuration.api_key = dict.fromkeys(("authorization", "BearerToken"), f"Bearer {endpoint.token}")
        send, own_thread, execution = api_client.rest_client.request, threading.current_thread(), self._execution

        def request(method: str, url: str, *arguments: Any, **options: Any) -> Any:
            if "/secrets" in url:  # No watch sees a Secret that is refused.
                self._execution.draft.redactor.learn_values(manifests.in_patch(options.get("body")))
            # Another thread's writes are an operator's work, and not the test's changes.
            is_change = method.upper() != "GET" and threading.current_thread() is own_thread and execution.is_active
            send_now = partial(send, method, url, *arguments, **options)
            return execution.with_redacted_errors(partial(execution.write, send_now)) if is_change else send_now()

        api_client.rest_client.request = request
        return api_client

    def kubectl(
        self, *arguments: StrPath, input: str | None = None, timeout: Duration = None, immediately: bool = False
    ) -> str:
        """Run kubectl at rest, and return its standard output. Raises CalledProcessError if it fails."""
        __tracebackhide__ = True
        execution, context = self._execution, self._execution.context
        command = [self._kubectl or context.programs.path("kubectl", context.client.version), *arguments]
        context.draft.redactor.learn_values(commands.in_command(list(map(str, arguments)), Path.cwd(), input or ""))
        seconds = context.timeout + context.waiter.timing.overtime if timeout is None else parse_timeout(str(timeout))
        execution.with_redacted_errors(partial(execution.settle, immediately))
        try:
            done = subprocess.run(
                command,
                env=command_environment(context.cluster),
                input=input or "",
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            done = None
        if done is None:  # Raised in the handler, the error would show the arguments, which may be secret.
            raise HarnessError(f"kubectl did not finish in {seconds:g}s: give it a longer `timeout`")
        context.cluster.check_health()
        if execution.rounds.note_own_writes():
            await_kinds_seen(context, {"Namespace"})
        if done.returncode:
            require_allowed(done.stderr)
            error = subprocess.CalledProcessError(done.returncode, command, done.stdout, done.stderr)
            error.add_note(context.draft.clean(done.stderr.strip()))
            raise error
        return done.stdout

    def _may_have_own_operator(self) -> bool:
        """Whether something that the test started could still change the cluster."""
        threads = set(threading.enumerate()) - self._threads_before
        return self._has_given_kubeconfig or any(not thread.name.startswith(THREAD_PREFIX) for thread in threads)

    def _locate(self, path: Any) -> Any:
        if isinstance(path, list | tuple):
            return list(map(self._locate, path))
        if not isinstance(path, str | os.PathLike):
            return path
        return next((folder / path for folder in self._folders if (folder / path).exists()), path)

    def _expect(self, name: str | None = None, timeout: Duration = None, **keys: Any) -> None:
        __tracebackhide__ = True
        self._perform(expect=_given(**keys), name=name, timeout=timeout)

    def _perform(self, **keys: Any) -> str:
        __tracebackhide__ = True
        execution = self._execution
        secrets.learn_step(execution.draft.redactor, keys, self._folders[0])
        try:
            step = Step.model_validate(_given(**keys), context=Context(self._folders[0]))
        except ValidationError as error:
            mistakes = "\n".join(message for _, message in wording.explain(error, Step))
            raise HarnessError(execution.draft.clean(mistakes)) from None
        return execution.with_redacted_errors(partial(execution.perform, step))


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
