"""Installs charts through the real Helm."""

import copy
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import workloads_of
from pytest_opregress.errors import HarnessError, InputError, display_path
from pytest_opregress.install import manifests, post_renderer
from pytest_opregress.install.charts import HOOK, Helm, chart_objects, isolated
from pytest_opregress.install.installer_run import InstallerRun, installer_environment, refusal, running
from pytest_opregress.install.post_renderer import PostRenderer, as_yaml, may_be_altered, with_adapted_crds
from pytest_opregress.install.preparation import Preparation
from pytest_opregress.install.sources import Source, Sources, sources_of
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    dig,
    is_terminating,
    is_true,
    name_of,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.resources import JOBS, NAMESPACES, PODS
from pytest_opregress.live.barriers import await_effect
from pytest_opregress.live.context import Release, StepContext
from pytest_opregress.redaction import manifests as secrets
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding, FindingState
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.source_steps import Install
from pytest_opregress.text import clip

# Helm reports these once it has read the chart and the values. They depend on the cluster, or are the chart's own.
_REFUSALS = re.compile(
    r"execution error at|executing \"|YAML parse error on|meet the specifications of the schema|requires kubeVersion"
)
_FAILED_HOOK = re.compile(r"resource (Job|Pod)/\S+/(\S+) not ready\. status: Failed")
_WARNING = r'^\S.*"Warning: (.*)"$'


def check(sources: Sources, step: Install, source: Source, default_namespace: str) -> set[str]:
    helm, chart = Helm(sources.programs), source.path
    if not helm.run("version", "--short").startswith("v4."):
        raise HarnessError(f"`install` needs Helm 4, and {helm.program} is not: replace it")
    try:
        sources.template(chart, step, default_namespace)
    except InputError:
        raise
    except HarnessError as error:
        if not _REFUSALS.search(str(error)):
            raise HarnessError(f"{step.shown_chart if step.chart else display_path(chart)}: {error}") from None
    return {step.release or helm.name_of(chart)}


def preview(sources: Sources, step: Install, source: Source, default_namespace: str) -> list[Object]:
    """The preview is empty for a chart that renders only once it is told what a cluster serves."""
    try:
        return chart_objects(lambda: sources.template(source.path, step, default_namespace), source.path)
    except HarnessError:
        templates = [file.read_bytes() for file in source.path.glob("**/templates/**/*") if file.is_file()]
        if any(b"APIVersions" in text and re.search(rb"\b(fail|required)\b", text) for text in templates):
            return []
        raise


def install(context: StepContext, step: Install, source: Source) -> None:
    helm, namespace = Helm(context.programs), step.namespace or context.namespace
    name = step.release or helm.name_of(source.path)
    preparation, hooks = Preparation(context, step, namespace), Hooks(context.view())
    if not step.namespace and (first := context.releases.only_elsewhere(namespace, name)):
        remedy = f"to upgrade the first, add `namespace: {first.namespace}`"
        context.draft.note(NoteKind.WARNING, f"{name} is a second release, in namespace {namespace}: {remedy}")
    context.writer.ensure_namespace(namespace)

    @cache
    def templates() -> list[Object]:
        with suppress(HarnessError):  # The install itself will say what is wrong.
            return preview(sources_of(context), step, source, context.namespace)
        return []

    def adapted_crds(crds: list[Object]) -> list[Object]:
        """Helm sends `crds/` first, and the Service of a conversion webhook only later."""
        return preparation.adapted(crds, templates())

    objects: list[Object] = []
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(dir=context.cluster.plane.folder.path)))
        chart = stack.enter_context(helm.with_dependencies(source.path))
        chart = with_adapted_crds(helm, chart, adapted_crds, scratch / "chart", has_skips=bool(step.skip))
        plugin = PostRenderer(scratch / "plugins")
        verb = ["upgrade", "--install", "--hide-notes"]
        operands = [*stack.enter_context(helm.value_options(step.values)), "--", name, str(chart)]
        words = [*verb, f"--post-renderer={post_renderer.NAME}", *operands]
        run = stack.enter_context(_helm(context, words, namespace, HELM_PLUGINS=str(scratch / "plugins")))
        if run.await_file(plugin.rendered):
            context.releases.add(Release(name, namespace, partial(_uninstall, name=name, namespace=namespace)))
            text = plugin.rendered.read_text(encoding="utf-8", errors="replace")
            context.draft.redactor.learn_values(secrets.in_text(text))  # A chart may generate new ones each time.
            rendered = manifests.parse(text, f"{step} (as rendered)", leaves_faults_to_installer=True)
            unsendable = [obj for obj in rendered if any(manifests.faults(obj))]
            sendable = [obj for obj in rendered if obj not in unsendable]
            objects = preparation.adapted(copy.deepcopy(sendable))
            preparation.make_stubs([obj for obj in objects if annotations_of(obj).get(HOOK) != "test"])
            _hand_over_namespaces(context, objects, name, namespace)
            is_unchanged = objects == sendable
            if is_unchanged and may_be_altered(text):
                plugin.decline()
                run.await_end()
                run = stack.enter_context(_helm(context, [*verb, *operands], namespace))
            else:
                plugin.answer(text if is_unchanged else as_yaml([*objects, *unsendable]))
        else:  # The fixture's charts, and those that a `run` step makes, have not been checked yet.
            check(sources_of(context), step, source, context.namespace)
        _finish(context, run, hooks, f"helm upgrade --install {name}", objects)
    for obj in objects:
        obj["metadata"]["namespace"] = namespace_of(obj) or namespace
    await_effect(context, [obj for obj in objects if HOOK not in annotations_of(obj)])
    preparation.note_unmet_scopes()


def _hand_over_namespaces(context: StepContext, objects: list[Object], release: str, namespace: str) -> None:
    """Helm refuses a namespace that it did not make, but a user's cluster would not have those that the plugin made."""
    owner = {"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": namespace}
    marks = {"metadata": {"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": owner}}
    for obj in objects:
        if obj["kind"] == "Namespace" and name_of(obj) in context.cluster.made_namespaces:
            context.client.api.patch(NAMESPACES, obj, marks)
            context.cluster.made_namespaces.remove(name_of(obj))


def _uninstall(context: StepContext, name: str, namespace: str) -> None:
    hooks = Hooks(context.view())
    with _helm(context, ["uninstall", "--", name], namespace) as run:
        _finish(context, run, hooks, f"helm uninstall {name}", [])


@contextmanager
def _helm(context: StepContext, words: list[str], namespace: str, **env: str) -> Iterator[InstallerRun]:
    """Helm's own timeout never comes, since its message would not say what it had waited for."""
    command: list[str | Path] = [context.programs.path("helm"), words[0], f"--namespace={namespace}", "--timeout=999h"]
    whole_env = isolated(installer_environment(context)) | env
    with running(context, f"helm {words[0]}", [*command, *words[1:]], whole_env) as run:
        yield run


class Hooks:
    """Watches the hooks of one run of Helm, and is made before it starts."""

    def __init__(self, view: View) -> None:
        self._earlier = set(map(uid_of, _hooks(view)))
        self.crashes: list[Finding] = []  # These are kept, since Helm may delete a hook that has failed.

    def holdups(self, view: View) -> list[Finding]:
        findings = [finding for hook in _hooks(view) if self._is_awaited(hook) for finding in _judge(view, hook)]
        self.crashes = [finding for finding in findings if finding.cause is Cause.CRASHED] or self.crashes
        return findings

    def _is_awaited(self, hook: Object) -> bool:
        is_done = is_true(hook, "Complete") or dig(hook, "status", "phase") == "Succeeded"
        return uid_of(hook) not in self._earlier and not is_done and not is_terminating(hook)


def _finish(context: StepContext, run: InstallerRun, hooks: Hooks, title: str, sent: list[Object]) -> None:
    output = run.await_end(hooks.holdups)
    run.note_warnings(_WARNING)
    if output is None:
        return
    message = clip(re.split(r"(?m)^Error: ", output, maxsplit=1)[-1].strip(), 6000)
    if "post-renderer plugin" in message:
        raise HarnessError(f"{title} could not hand its objects to the plugin: {message}")
    if hook := _FAILED_HOOK.search(message):
        workload = f"{hook[1].lower()}/{hook[2]}"
        hooks.holdups(context.view())
        crashes = [finding for finding in hooks.crashes if finding.workload == workload]
        failed = crashes[-1] if crashes else Finding(Cause.CRASHED, workload, "the hook failed", workload=workload)
        raise ExpectationFailed([replace(failed, details=(*failed.details, f"{title}: {message}"))])
    raise ExpectationFailed([refusal(context, title, message, sent)])


def _hooks(view: View) -> list[Object]:
    """Only bare pods count, since a Job's pods can carry the hook's annotation too."""
    pods = [pod for pod in view.items(PODS) if not dig(pod, "metadata", "ownerReferences")]
    return [obj for obj in (*view.items(JOBS), *pods) if HOOK in annotations_of(obj)]


def _judge(view: View, hook: Object) -> list[Finding]:
    remark = f"Helm waits for this {annotations_of(hook)[HOOK]} hook"
    has_failed = is_true(hook, "Failed") or dig(hook, "status", "phase") == "Failed"
    findings = []
    for workload in workloads_of(view, hook):
        for finding in judge_workload(view, workload, ("Succeeded",)):
            # Helm ends by itself when a hook has failed, and until then a crashed one may pass on another try.
            state = finding.state
            if has_failed:
                state = FindingState.PROGRESSING
            elif finding.cause is Cause.CRASHED:
                state = FindingState.PENDING
            findings.append(replace(finding, state=state, details=(*finding.details, remark)))
    return findings
