"""OpenShift's admission of pods, as two hooks: one before the test's mutating webhooks, and one after them."""

import copy
import re

from pytest_opregress.cluster.admission_hooks import Consent, Denial, Hook, writes_of
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import (
    COMPONENT_NAMESPACES,
    SYSTEM_NAMESPACE,
    Object,
    annotations_of,
    dig,
    maps,
    name_of,
)
from pytest_opregress.kube.resources import NAMESPACES, PODS
from pytest_opregress.platforms.openshift.scc import admission
from pytest_opregress.platforms.openshift.scc.admission import least_scc
from pytest_opregress.platforms.openshift.scc.cluster_objects import SCCS, Grants
from pytest_opregress.platforms.openshift.service_ca.annotations import CONFIG_MAP, KEY

OWN_NAMESPACES = (SYSTEM_NAMESPACE, *COMPONENT_NAMESPACES)
_SERVICE_CA = {"configMap": {"name": CONFIG_MAP, "items": [{"key": KEY, "path": KEY}]}}
_NO_SCC = "any security context constraint: "
_UNUSABLE = re.compile(r'(, )?provider "[^"]*": Forbidden: not usable by user or serviceaccount')


class PodAdmission:
    """The SCC admission of one control plane. It outlives a test, so it reads all that it needs from the server."""

    def __init__(self, api: Api, release: int) -> None:
        self._api, self._release = api, release

    def hooks(self) -> list[Hook]:
        rule = writes_of("", PODS.plural, f"{PODS.plural}/ephemeralcontainers")
        return [
            Hook("scc", rule, self._mutate, skipped_namespaces=OWN_NAMESPACES),
            Hook("scc-validation", rule, self._validate, is_mutating=False, skipped_namespaces=OWN_NAMESPACES),
        ]

    def _mutate(self, request: Object) -> Consent | Denial:
        pod = request["object"]
        return self._judge(request, pod if request.get("oldObject") else _with_service_ca(pod), may_mutate=True)

    def _validate(self, request: Object) -> Consent | Denial:
        answer = self._judge(request, request["object"], may_mutate=False)
        return Consent() if isinstance(answer, Consent) else answer

    def _judge(self, request: Object, pod: Object, may_mutate: bool) -> Consent | Denial:
        old = request.get("oldObject")
        is_own = request["namespace"] in OWN_NAMESPACES
        if is_own or pod.get("kind") != PODS.kind or (old and admission.is_update_ignored(old, pod)):
            return Consent()
        namespace = self._api.get(NAMESPACES, None, request["namespace"])
        if namespace is None or admission.is_exempt(namespace):
            return Consent(pod)
        forbidden = f'pods "{name_of(pod)}" is forbidden: '
        if old and self._release >= 14 and (reason := admission.changes_required_scc(old, pod)):
            return Denial(forbidden + reason)
        sccs, grants = self._api.items(SCCS), Grants(self._api, request)
        subresource = request.get("subResource") or ""
        outcome = admission.admit(
            pod, namespace, sccs, grants.grantee, self._release, may_mutate, bool(old), subresource
        )
        if isinstance(outcome, admission.NotAdmitted):
            hint = _hint(pod, outcome.message, least_scc(pod, namespace, sccs, self._release), self._release)
            if not (may_mutate or old) and (chosen := annotations_of(pod).get(admission.CHOSEN_SCC)):
                hint = f"the SCC {chosen} admitted the pod, and then a mutating webhook or policy changed it: {hint}"
            return Denial(forbidden + outcome.message, _brief(outcome.message), hint)
        is_a_persons = may_mutate and not old and grants.requester and not grants.requester.is_account
        if is_a_persons and any(name_of(scc) == outcome.scc and not grants.is_the_accounts(scc) for scc in sccs):
            why = f"it got the SCC {outcome.scc} by the rights of the user who made it, which a controller lacks"
            return Consent(outcome.pod, why)
        return Consent(outcome.pod)


def _with_service_ca(pod: Object) -> Object:
    pod = copy.deepcopy(pod)
    for volume in maps(pod, "spec", "volumes"):
        sources = dig(volume, "projected", "sources")
        if str(volume.get("name")).startswith("kube-api-access-") and sources and _SERVICE_CA not in sources:
            sources.append(_SERVICE_CA)
    return pod


def _brief(message: str) -> str:
    """OpenShift's message without the SCCs that the pod may not use, which make up most of it."""
    entries = _UNUSABLE.sub("", message.partition(_NO_SCC)[2]).removeprefix("[").removesuffix("]").removeprefix(", ")
    entries = re.sub(r"(, )?provider restricted-v3: .*?(?=, provider |$)", "", entries)  # It repeats restricted-v2.
    return f"no SCC admits it: {entries}" if entries else message


def _hint(pod: Object, message: str, least: str | None, release: int) -> str:
    if release >= 14 and (required := annotations_of(pod).get(admission.REQUIRED_SCC)):
        return f"it requires the SCC {required}: that must exist, admit the pod, and be granted to its ServiceAccount"
    if _NO_SCC not in message or not least:
        return "check the SCCs of your own, and the `openshift.io/sa.scc.*` annotations of the namespace"
    grant = f"let the ServiceAccount {dig(pod, 'spec', 'serviceAccountName')} `use` the SCC {least}"
    return f"drop the refused settings, or {grant}, the least that would do"
