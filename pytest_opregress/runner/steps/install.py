"""The `apply`, `install` and `uninstall` steps."""

import re
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

from pytest_opregress.errors import HarnessError
from pytest_opregress.install import kubectl
from pytest_opregress.install.apply import send_manifests
from pytest_opregress.install.installers import Installer, installer_of
from pytest_opregress.install.manifests import Rendered
from pytest_opregress.install.sources import Format, Source, inline_objects, misplaced_keys, sources_of
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import dig, maps
from pytest_opregress.live.barriers import await_kinds_seen
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.refusals import is_the_refusal
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.source_steps import Apply, Install, SourceStep, Uninstall

_CALLERS = ("validatingwebhookconfiguration", "mutatingwebhookconfiguration", "apiservice")


def apply(context: StepContext, step: Apply) -> None:
    if step.objects:
        send_manifests(context, step, inline_objects(step))
        return
    source, installer = _open(context, step)
    if installer is kubectl:
        send_manifests(context, step, source.content.objects)
    else:
        _install(context, step.as_install(), source, installer)


def install(context: StepContext, step: Install) -> None:
    _install(context, step, *_open(context, step))


def _open(context: StepContext, step: SourceStep) -> tuple[Source, Installer]:
    source = deepcopy(context.built.get((step.path, step.ref))) or sources_of(context).open(step)
    context.draft.add_notes(source.content.notes)
    installer = installer_of(source, context.client)
    if source.may_be_a_bundle and not source.needs_an_installer:
        # Now that the cluster has told what the source is, its keys must fit that.
        is_bundle = installer is not kubectl
        decided = replace(source, kind=Format.BUNDLE) if is_bundle else replace(source, content=Rendered())
        if reason := misplaced_keys(step, decided):
            why = "a bundle, since the cluster does not serve" if is_bundle else "manifests, since the cluster serves"
            raise HarnessError(f"{step} counts as {why} ClusterServiceVersions. {reason}")
    return source, installer


def _install(context: StepContext, step: Install, source: Source, installer: Installer) -> None:
    _await_webhooks(context)
    try:
        installer.install(context, step, source)
    except ExpectationFailed as failure:
        others = [finding for finding in failure.findings if not _is_expected(step, finding)]
        # kubectl goes on after a refusal, so each is of another object. OLM gives several reasons for one.
        if others and (installer is kubectl or others == failure.findings):
            raise ExpectationFailed(others) from None
        context.draft.note(NoteKind.INFO, f"the install was refused with {step.refused!r}")
    else:
        if step.refused:
            expectation = f"expected a refusal with {step.refused!r}"
            message = f"{expectation}, actual: it was installed"
            raise ExpectationFailed([Finding(Cause.MISMATCH, str(step), message, expected=(expectation,))])


def _is_expected(step: Install, finding: Finding) -> bool:
    is_refusal = finding.cause is Cause.REJECTED
    return bool(step.refused and is_refusal and is_the_refusal(step.refused, _without_path(step, finding.message)))


def _without_path(step: Install, message: str) -> str:
    """kubectl names the file, and a test's files are often named after the very refusal that it expects."""
    return re.sub(rf'(when \w+|validating|recognize|decode|from|for:) "{re.escape(str(step))}"', r"\1", message)


def uninstall(context: StepContext, step: Uninstall) -> None:
    release = context.releases.find(step.release, step.namespace)
    _await_webhooks(context)
    context.learn_new_kinds()
    release.remove(context)
    context.releases.forget(release)
    await_kinds_seen(context, {"Namespace", "ValidatingWebhookConfiguration"})
    context.await_rest("the release's pods to go")


def _await_webhooks(context: StepContext) -> None:
    """An installer does not try again, so without this a webhook that is still starting would fail it by chance."""
    view, callers = context.view(), []
    for resource in filter(None, map(view.resolve, _CALLERS)):
        with suppress(NotAllowed):  # A user who may not list them cannot have made any.
            callers += view.items(resource)
    own = [item for item in callers if not view.is_preinstalled(item)]
    if any(maps(item, "webhooks") or dig(item, "spec", "service") for item in own):
        context.await_rest("the webhooks' pods to come up")
