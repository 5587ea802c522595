"""Leaves a ClusterServiceVersion to the real OLM, and reads its answer from the status."""

from collections import Counter
from dataclasses import replace
from functools import partial

from pytest_opregress.checks.deletion import stuck_deletions
from pytest_opregress.checks.view import View
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import Object, containers_of, dig, maps, name_of, owners_of, pod_template, title_of
from pytest_opregress.kube.resources import CRDS, DEPLOYMENTS, SERVICE_VERSIONS, VALIDATING_WEBHOOKS
from pytest_opregress.live.barriers import await_kinds_seen
from pytest_opregress.live.context import StepContext
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.groups import Group
from pytest_opregress.olm.plan import csv_of
from pytest_opregress.olm.refusals import OlmRefusal
from pytest_opregress.olm.release import BundleRelease, delete_all, delete_with_pods
from pytest_opregress.results.findings import Finding, FindingState
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.source_steps import Install
from pytest_opregress.verdict.policy import Goal

_LABEL_OF_OLM = "app=olm-operator"
_HAS_DEPLOYMENTS = ("Installing", "Succeeded")
_PASSING_REASONS = (None, "RequirementsUnknown", "AllRequirementsMet")


def is_running(context: StepContext) -> bool:
    """A cluster that came with OLM's kinds counts as running OLM, since its pods may be out of the test's sight."""
    api, view = context.client.api, context.view()
    try:
        crd = api.metadata(CRDS, None, SERVICE_VERSIONS.crd_name)
    except NotAllowed:
        return True
    if crd is None or view.is_preinstalled(crd):
        return True
    pods = filter(None, map(pod_template, api.items(DEPLOYMENTS, labelSelector=_LABEL_OF_OLM)))
    return any(view.has_program(pod, container) for pod in pods for container in containers_of(pod))


def require_no_skips(step: Install, made_by_olm: list[Object]) -> None:
    for obj in filter(step.skips, made_by_olm):
        raise HarnessError(f"the cluster's OLM makes {title_of(obj)}, so `skip` cannot leave it out: remove that entry")


def await_install(
    context: StepContext, release: BundleRelease, bundle: Bundle, group: Group, planned: list[Object]
) -> None:
    """Return once OLM has made the Deployments. OLM also removes the replaced CSV, with what that owns."""
    context.draft.note(NoteKind.INFO, f"{bundle.name} was left to the cluster's own OLM")
    is_upgrade = release.is_installed
    replaced = release.bundle.name if is_upgrade and release.bundle.name != bundle.name else None
    release.prune(context, planned, lambda obj: csv_of(obj) != replaced)
    # An earlier step may have tried a CSV of this name.
    since = _status(context.view(), release.namespace, bundle).get("lastUpdateTime") or ""

    def check(view: View) -> list[Finding]:
        return findings_of(_status(view, release.namespace, bundle), since, bundle)

    context.wait(Goal(f"OLM to install {bundle.name}", check, context.timeout))
    release.bundle, release.group, release.is_installed = bundle, group, True
    await_kinds_seen(context, {VALIDATING_WEBHOOKS.kind})
    if is_upgrade:
        context.learn_new_kinds()  # The garbage collector removes what only the old CSV owned.
        context.await_rest("the new release's pods to replace the old ones")


def uninstall(context: StepContext, release: BundleRelease) -> None:
    csvs = list(filter(SERVICE_VERSIONS.is_kind_of, release.objects))
    names = set(map(name_of, csvs))
    deployments = context.client.api.items(DEPLOYMENTS, release.namespace, metadata_only=True)

    def delete() -> None:
        delete_all(context, csvs)
        places = [(SERVICE_VERSIONS, release.namespace, csv) for csv in names]
        context.wait(Goal(f"OLM to remove {release.name}", partial(stuck_deletions, places=places), context.timeout))

    delete_with_pods(context, [obj for obj in deployments if owners_of(obj) and csv_of(obj) in names], delete)


def _status(view: View, namespace: str, bundle: Bundle) -> Object:
    return dig(view.get(SERVICE_VERSIONS, namespace, bundle.name), "status") or {}


def findings_of(status: Object, since: str, bundle: Bundle) -> list[Finding]:
    """OLM tries most failures again without end, so one that has come twice after `since` is its answer."""
    if status.get("phase") in _HAS_DEPLOYMENTS:
        return []
    history = [item for item in maps(status, "conditions") if str(item.get("lastUpdateTime")) > since]
    failures = Counter((item["reason"], item["message"]) for item in history if item.get("phase") == "Failed")
    for (reason, message), count in failures.items():
        if count > 1:
            return [replace(OlmRefusal(reason, message).finding(bundle.csv), state=FindingState.FINAL)]
    unmet = [item for item in maps(status, "requirementStatus") if item.get("status") != "Present"]
    parts = [status.get("message") or "no OLM has acted on it"]
    parts += [f"{item.get('kind')} {item.get('name')}: {item.get('message')}" for item in unmet]
    finding = OlmRefusal(status.get("reason") or "", "; ".join(parts)).finding(bundle.csv)
    return [replace(finding, state=FindingState.PROGRESSING) if status.get("reason") in _PASSING_REASONS else finding]
