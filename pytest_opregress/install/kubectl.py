"""Installs manifests and kustomizations through the real kubectl."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from pytest_opregress.checks.deletion import stuck_deletions
from pytest_opregress.checks.view import View
from pytest_opregress.install.installer_run import installer_environment, refusal, running
from pytest_opregress.install.preparation import Preparation
from pytest_opregress.install.sources import Source, Sources
from pytest_opregress.kube.objects import Object, name_of, namespace_of
from pytest_opregress.live.barriers import await_effect
from pytest_opregress.live.context import Release, StepContext
from pytest_opregress.results.findings import ExpectationFailed, Finding
from pytest_opregress.scenario.source_steps import Install
from pytest_opregress.text import clip

# kubectl prints the whole patch that was refused, which can hold a Secret.
_PATCH = re.compile(r"error when applying patch:\n.*?\nto:\n(.*?)\n(Name: .*?)\n(?:Object: .*?\n)?for: ", re.DOTALL)
_ERROR = re.compile(r"^(?=Error from server|error:|resource mapping not found|The .* is invalid)", re.MULTILINE)
_WARNING = r"^Warning: (?!resource \S+ is missing the kubectl)(.*)"
MOST_ANNOTATION_BYTES = 262_144
_ADDED_BY_KUBECTL = 150  # the annotation's name, and the namespace


def check(sources: Sources, step: Install, source: Source, default_namespace: str) -> set[str]:
    sources.programs.path("kubectl", sources.version)
    return {_release_name(step, source), step.release or (step.path or source.path).name}


def preview(sources: Sources, step: Install, source: Source, default_namespace: str) -> list[Object]:
    return source.content.objects


def _release_name(step: Install, source: Source) -> str:
    assert step.path
    if step.release:
        return step.release
    if source.path.is_file():
        return step.path.stem
    return source.path.name if step.path.suffix else step.path.name  # A kustomization may be named by its file.


def install(context: StepContext, step: Install, source: Source) -> None:
    assert step.path
    namespace = step.namespace or context.namespace
    preparation = Preparation(context, step, namespace)
    objects = preparation.adapted(source.content.objects)
    context.writer.ensure_namespace(namespace)
    name = _release_name(step, source)
    file_name = "" if step.release else step.path.name
    context.releases.add(Release(name, namespace, partial(_uninstall, objects=objects), file_name=file_name))
    verb = ["apply", "--server-side"] if step.server_side else ["apply"]
    # Namespaces go first, or the machine's speed would decide whether a pod finds its own ready.
    if namespaces := _leading_namespaces(objects, namespace):
        _run(context, verb, namespaces, str(step))
        await_effect(context, namespaces)
    preparation.make_stubs(objects)  # A stub's scope depends on whether its objects name a namespace of their own.
    for obj in objects:  # kubectl drops the namespace again from a cluster-scoped object.
        obj["metadata"]["namespace"] = namespace_of(obj) or namespace
    if objects:
        _run(context, verb, objects, str(step))
        await_effect(context, objects)
    preparation.note_unmet_scopes()


def _leading_namespaces(objects: list[Object], default: str) -> list[Object]:
    """The Namespaces that precede all their contents. Others keep their place, for kubectl to fail as it would."""
    used, found = set(), []
    for obj in objects:
        if obj["kind"] != "Namespace":
            used.add(namespace_of(obj))
        elif name_of(obj) not in used and name_of(obj) != default:
            found.append(obj)
    return found


def _uninstall(context: StepContext, objects: list[Object]) -> None:
    """An object that has already gone with its namespace or its CRD is no error."""
    kinds = {(obj["apiVersion"], obj["kind"]) for obj in objects}
    resources = {key: resource for key in kinds if (resource := context.client.discovery.find(*key))}
    present = [obj for obj in objects if (obj["apiVersion"], obj["kind"]) in resources]

    def holdups(view: View) -> list[Finding]:
        places = [(resources[obj["apiVersion"], obj["kind"]], namespace_of(obj), name_of(obj)) for obj in present]
        return stuck_deletions(view, places)

    if present:
        _run(context, ["delete", "--ignore-not-found"], present, "the manifests", holdups)


def _run(
    context: StepContext,
    verb: list[str],
    objects: list[Object],
    shown_as: str,
    holdups: Callable[[View], list[Finding]] = lambda _: [],
) -> None:
    kubectl, title = context.programs.path("kubectl", context.client.version), f"kubectl {verb[0]}"
    with NamedTemporaryFile("w", suffix=".json", dir=context.cluster.plane.folder.path) as file:
        file.writelines(f"{json.dumps(obj)}\n" for obj in objects)
        file.flush()
        command: list[str | Path] = [kubectl, *verb, f"--filename={file.name}"]
        with running(context, title, command, installer_environment(context)) as run:
            output = run.await_end(holdups)
            run.note_warnings(_WARNING)
    if output is not None:
        messages = errors_in(output.replace(file.name, shown_as))
        raise ExpectationFailed(refusal(context, title, message, objects) for message in messages)


def errors_in(output: str) -> list[str]:
    """Each refusal in the output of a kubectl that failed."""
    progress = r"^(\S+/\S+ (created|configured|unchanged|serverside-applied)|\S+ \".*\" deleted.*|Warning: .*)\n"
    text = _PATCH.sub(r"\2, in ", re.sub(progress, "", output, flags=re.MULTILINE))
    return [clip(part.strip(), 3000) for part in _ERROR.split(text) if part.strip()] or ["it failed, and said nothing"]


def too_big_for_kubectl(objects: list[Object]) -> list[Object]:
    """Without --server-side, kubectl keeps a copy of each object in an annotation."""
    return [obj for obj in objects if _size_in_kubectls_json(obj) > MOST_ANNOTATION_BYTES]


def _size_in_kubectls_json(obj: Object) -> int:
    text = json.dumps(obj, separators=(",", ":"), ensure_ascii=False)
    escapes = 5 * sum(map(text.count, "<>&"))
    return len(text.encode(errors="replace")) + escapes + _ADDED_BY_KUBECTL
