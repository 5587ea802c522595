"""The `install` and `uninstall` steps."""

import re
from contextlib import suppress
from copy import deepcopy

from pytest_opregress.install import helm, kubectl, stubs
from pytest_opregress.install.charts import Helm
from pytest_opregress.install.sources import Format, Sources
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import dig, maps
from pytest_opregress.live.barriers import await_kinds_seen
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.refusals import is_the_refusal
from pytest_opregress.olm import installer as olm
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.source_steps import Install, Uninstall

_CALLERS = ("validatingwebhookconfiguration", "mutatingwebhookconfiguration", "apiservice")


def check(sources: Sources, step: Install, default_namespace: str) -> set[str]:
    """Raise HarnessError for what is wrong on any cluster. Returns the names that its release answers to."""
    source, programs = sources.open(step), sources.programs
    if source.kind is Format.CHART:
        helm.check(sources, Helm(programs), step, source.path, default_namespace)
        return {step.release or Helm(programs).name_of(source.path)}
    if source.is_bundle:
        return {olm.check(step, source)}
    programs.path("kubectl", sources.version)
    return {kubectl.release_name(step, source), step.release or (step.path or source.path).name}


def perform(context: StepContext, step: Install) -> None:
    built = deepcopy(context.built.get((step.path, step.ref)))
    source = built or context.sources.open(step)
    context.draft.add_notes(source.content.notes)
    installer = helm if source.kind is Format.CHART else olm if source.is_bundle else kubectl
    _await_webhooks(context)
    try:
        installer.install(context, step, source)
    except ExpectationFailed as failure:
        refusals = [finding.message for finding in failure.findings if finding.cause is Cause.REJECTED]
        if not step.refused or not any(
            is_the_refusal(step.refused, _without_path(step, message)) for message in refusals
        ):
            raise
        context.draft.note(NoteKind.INFO, f"the install was refused with {step.refused!r}")
    else:
        stubs.note_unmet_scopes(context, step.cluster_scoped)
        if step.refused:
            expectation = f"expected a refusal with {step.refused!r}"
            message = f"{expectation}, actual: it was installed"
            raise ExpectationFailed([Finding(Cause.MISMATCH, str(step), message, expected=(expectation,))])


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
