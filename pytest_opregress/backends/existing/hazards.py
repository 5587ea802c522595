"""Finds what a test's object would take from the cluster's owner, or spoil, once the controllers act on it."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress

from pytest_opregress.addons.cert_manager.definitions import CERTIFICATES
from pytest_opregress.backends.existing.journal import Journal
from pytest_opregress.backends.existing.requests import Target
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import Discovery
from pytest_opregress.kube.errors import NotAllowed, Refused
from pytest_opregress.kube.labels import Selector
from pytest_opregress.kube.objects import (
    Object,
    api_service_name,
    controller_of,
    created_at,
    dig,
    entries,
    labels_of,
    maps,
    name_of,
    namespace_of,
    placed_title_of,
    pod_template,
    uid_of,
)
from pytest_opregress.kube.resources import (
    API_SERVICES,
    CLAIMS,
    CLUSTER_ROLE_BINDINGS,
    CRDS,
    DAEMON_SETS,
    DEPLOYMENTS,
    ENDPOINTS,
    JOBS,
    OPERATOR_GROUPS,
    PODS,
    REPLICA_SETS,
    REPLICATION_CONTROLLERS,
    REVISIONS,
    ROLE_BINDINGS,
    ROLES,
    SECRETS,
    SERVICE_VERSIONS,
    SERVICES,
    STATEFUL_SETS,
    VOLUMES,
    Resource,
)
from pytest_opregress.kube.volumes import (
    STORAGE_CLASSES,
    awaits_a_default_class,
    can_bind,
    claim_templates,
    class_of,
    is_claim_of,
    is_default_class,
    is_reserved_for,
    is_unbound,
)

_CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs")
_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
_AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
# Each controller adopts what its selector matches of these kinds, if that has no controller.
_ADOPTS = {
    DEPLOYMENTS: (REPLICA_SETS,),
    REPLICA_SETS: (PODS,),
    REPLICATION_CONTROLLERS: (PODS,),
    JOBS: (PODS,),
    DAEMON_SETS: (PODS, REVISIONS),
    STATEFUL_SETS: (PODS, REVISIONS),
}
_POD_MAKERS = (*_ADOPTS, _CRON_JOBS, PODS)
_HAZARDOUS = (
    *_POD_MAKERS,
    CLAIMS,
    VOLUMES,
    STORAGE_CLASSES,
    SERVICES,
    ENDPOINTS,
    _SLICES,
    _AUTOSCALERS,
    CERTIFICATES,
    SERVICE_VERSIONS,
    OPERATOR_GROUPS,
)
_MOST_REPLICAS = 1000
_ELSEWHERE = "or use a namespace of the test's own"
_OWN_VOLUME = "give the claim a volume of the test's own (`missingVolumes: stub`), or a class that provisions one"


def can_be_hazardous(target: Target) -> bool:
    return any(map(target.is_of, _HAZARDOUS))


def adopters_of(api: Api, obj: Object) -> list[Object]:
    """The controllers whose selectors match this pod, ReplicaSet or revision."""
    kinds = [kind for kind, adopted in _ADOPTS.items() if any(item.is_kind_of(obj) for item in adopted)]
    return [item for kind in kinds for item in api.items(kind, namespace_of(obj)) if _selects(item, labels_of(obj))]


class Hazards:
    """Judges an object as a dry run has returned it, with the server's defaults. The `Guard` holds it.

    The object may adopt or overwrite what the test `may_change`, and mount or get the traffic of what is `in_scope`.
    """

    def __init__(
        self, api: Api, journal: Journal, may_change: Callable[[Object], bool], in_scope: Callable[[Object], bool]
    ) -> None:
        self._api, self._journal, self._may_change, self._in_scope = api, journal, may_change, in_scope

    def require_none(self, obj: Object) -> None:
        for hazard in self._find(obj):
            raise NotAllowed(f"{placed_title_of(obj)} {hazard}")

    def _find(self, obj: Object) -> Iterator[str]:
        if any(kind.is_kind_of(obj) for kind in _POD_MAKERS):
            yield from self._adoptions(obj)
            yield from self._of_pods(pod_template(obj) or {}, namespace_of(obj))
        if STATEFUL_SETS.is_kind_of(obj):
            yield from self._of_claim_templates(obj)
        elif CLAIMS.is_kind_of(obj):
            yield from self._bindings([obj])
        elif VOLUMES.is_kind_of(obj):
            yield from self._of_volume(obj)
        elif SERVICE_VERSIONS.is_kind_of(obj):
            yield from self._of_service_version(obj)
        elif OPERATOR_GROUPS.is_kind_of(obj):
            yield from self._of_operator_group(obj)
        elif STORAGE_CLASSES.is_kind_of(obj) and is_default_class(obj):
            for claim in self._theirs(CLAIMS, "", awaits_a_default_class):
                yield f"would become the class of {_named(claim)}: do not mark it as the default"
        else:
            yield from self._of_named_object(obj)

    def _adoptions(self, obj: Object) -> Iterator[str]:
        adopted = [kind for owner, kinds in _ADOPTS.items() if owner.is_kind_of(obj) for kind in kinds]
        if DEPLOYMENTS.is_kind_of(obj):
            adopted.append(PODS)
        for kind in adopted:
            for item in self._theirs(kind, namespace_of(obj), lambda item: _would_adopt(obj, item)):
                yield f"would adopt {_named(item)}, and delete it: change the selector, {_ELSEWHERE}"
        owner = controller_of(obj).get("uid")
        for controller in adopters_of(self._api, obj):
            if owner in (None, uid_of(controller)) and not self._may_change(controller):
                yield (
                    f"would count as a replica of {_named(controller)}, which may then delete one of its own: "
                    f"change the labels, {_ELSEWHERE}"
                )

    def _of_pods(self, template: Object, namespace: str) -> Iterator[str]:
        for service in self._api.items(SERVICES, namespace):
            if _selects(service, labels_of(template)) and not self._may_use(service):
                yield f"would get the traffic of {_named(service)}: change the pod's labels, {_ELSEWHERE}"
        for volume in maps(template, "spec", "volumes"):
            if (mounted := volume.get("persistentVolumeClaim")) and not mounted.get("readOnly"):
                claim = self._api.metadata(CLAIMS, namespace, mounted["claimName"])
                if claim and not self._may_use(claim):
                    yield f"could write to {_named(claim)}: set `readOnly: true` on the volume, {_ELSEWHERE}"
            if ephemeral := dig(volume, "ephemeral", "volumeClaimTemplate"):
                yield from self._bindings(self._claims_from(ephemeral, namespace, [""]))

    def _of_claim_templates(self, stateful_set: Object) -> Iterator[str]:
        namespace, spec = namespace_of(stateful_set), stateful_set["spec"]
        present = [claim for claim in self._api.items(CLAIMS, namespace) if is_claim_of(claim, stateful_set)]
        for claim in present:
            if not self._may_change(claim):
                yield (
                    f"would adopt {_named(claim)}: rename the StatefulSet, {_ELSEWHERE}. "
                    "If an earlier test left the claim behind, delete it"
                )
        first = dig(spec, "ordinals", "start") or 0
        numbers = range(first, first + min(spec.get("replicas") or 0, _MOST_REPLICAS))
        for template in claim_templates(stateful_set):
            names = {f"{name_of(template)}-{name_of(stateful_set)}-{number}" for number in numbers}
            missing = sorted(names - {name_of(claim) for claim in present})
            yield from self._bindings(self._claims_from(template, namespace, missing))

    def _claims_from(self, template: Object, namespace: str, names: list[str]) -> list[Object]:
        spec = template.get("spec") or {}
        if names and class_of(template) is None:
            spec = spec | {"storageClassName": self._default_class(namespace)}
        metadata = (template.get("metadata") or {}) | {"namespace": namespace}
        return [{"metadata": metadata | {"name": name}, "spec": spec} for name in names]

    def _bindings(self, claims: list[Object]) -> Iterator[str]:
        """Deleting the claim would release the volume, and by its reclaim policy perhaps destroy it."""
        claims = [claim for claim in claims if dig(claim, "status", "phase") != "Bound"]
        try:
            volumes = self._api.items(VOLUMES) if claims else []
        except NotAllowed:
            default = self._default_class(namespace_of(claims[0]))
            if not (default and all(_is_left_to(default, claim) for claim in claims)):
                yield (
                    "could bind a volume that is not the test's, and the context may not list volumes: "
                    "leave the claim to the default StorageClass, or get that right"
                )
            return
        for claim in claims:
            reserved = [volume for volume in volumes if is_reserved_for(volume, claim)]
            candidates = reserved if reserved and is_unbound(claim) else volumes
            for volume in candidates:
                is_its_own = uid_of(claim) and dig(volume, "spec", "claimRef", "uid") == uid_of(claim)
                if can_bind(volume, claim) and not is_its_own and not self._may_change(volume):
                    yield f"would bind {_named(volume)}: {_OWN_VOLUME}"

    def _default_class(self, namespace: str) -> str | None:
        """The name of the default StorageClass. A dry run shows it even to a user who may not list classes."""
        with suppress(NotAllowed):
            defaults = list(filter(is_default_class, self._api.items(STORAGE_CLASSES)))
            return name_of(max(defaults, key=created_at)) if defaults else None
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        claim = {"metadata": {"generateName": "opregress-", "namespace": namespace}, "spec": spec}
        with suppress(Refused):
            return class_of(self._api.create(CLAIMS, claim, dryRun="All"))
        return None

    def _of_volume(self, volume: Object) -> Iterator[str]:
        reserved_in = dig(volume, "spec", "claimRef", "namespace") or ""
        for claim in self._theirs(CLAIMS, reserved_in, lambda claim: is_unbound(claim) and can_bind(volume, claim)):
            yield f"would be bound by {_named(claim)}: reserve it for a claim of the test's own with `claimRef`"
        place = _storage_of(volume)
        for other in self._theirs(VOLUMES, "", lambda other: bool(place) and _storage_of(other) == place):
            yield f"has the same storage as {_named(other)}: give it a place of its own"

    def _of_service_version(self, csv: Object) -> Iterator[str]:
        """OLM acts on a CSV with rights of its own, so OLM's writes do not pass the guard."""
        with suppress(NotAllowed):
            definition = self._api.metadata(CRDS, None, SERVICE_VERSIONS.crd_name)
            if definition and self._may_change(definition):
                return  # The owner has no OLM.
        for resource, namespace, name in (*_changed_by_olm(csv), *made_by_olm(csv)):
            if not name or not (other := self._api.metadata(resource, namespace, name)):
                continue
            if not self._is_of_own_csv(other, csv) and not self._may_change(other):
                remedy = _ELSEWHERE if namespace == namespace_of(csv) else "or remove that if nobody needs it"
                yield f"would have OLM change or delete {_named(other)}: rename the test's, {remedy}"
        for entry in maps(csv, "spec", "install", "spec", "deployments"):
            metadata = {"name": entry.get("name"), "namespace": namespace_of(csv)}
            header = {"apiVersion": DEPLOYMENTS.api_version, "kind": DEPLOYMENTS.kind, "metadata": metadata}
            yield from self._find(header | {"spec": entry.get("spec") or {}})

    def _is_of_own_csv(self, obj: Object, csv: Object) -> bool:
        """Whether OLM made this cluster-scoped object for the CSV or the one that it replaces, as its labels say."""
        labels = labels_of(obj)
        if namespace_of(obj) or labels.get("olm.owner.namespace") != namespace_of(csv):
            return False
        own_names = filter(None, (name_of(csv), dig(csv, "spec", "replaces")))
        return self._journal.expects(obj) and labels.get("olm.owner") in own_names

    def _of_operator_group(self, group: Object) -> Iterator[str]:
        """OLM fails every operator in a namespace that has two groups."""
        namespace = namespace_of(group)
        for other in self._theirs(OPERATOR_GROUPS, namespace, lambda _: True):
            yield f"would be a second beside {_named(other)}: use that one, {_ELSEWHERE}"
        for csv in self._theirs(SERVICE_VERSIONS, namespace, lambda csv: "olm.copiedFrom" not in labels_of(csv)):
            yield f"would decide what {_named(csv)}, watches: use a namespace of the test's own"

    def _of_named_object(self, obj: Object) -> Iterator[str]:
        """Each of these kinds names one object, which a controller then writes to or serves differently."""
        name = name_of(obj)
        if SERVICES.is_kind_of(obj):
            kind, effect = ENDPOINTS, "overwrite and delete"
        elif ENDPOINTS.is_kind_of(obj):
            kind, effect = SERVICES, "take the traffic of"
        elif _SLICES.is_kind_of(obj):
            kind, effect, name = SERVICES, "take the traffic of", labels_of(obj).get("kubernetes.io/service-name", "")
        elif CERTIFICATES.is_kind_of(obj):
            kind, effect, name = SECRETS, "overwrite", dig(obj, "spec", "secretName")
        elif _AUTOSCALERS.is_kind_of(obj):
            scaled = obj["spec"]["scaleTargetRef"]
            found = Discovery(self._api).find(scaled.get("apiVersion") or "v1", scaled["kind"])
            kind, effect, name = found or DEPLOYMENTS, "scale", scaled["name"]
        else:
            return
        if name and (other := self._api.metadata(kind, namespace_of(obj), name)) and not self._may_change(other):
            yield f"would {effect} {_named(other)}: name another, {_ELSEWHERE}"

    def _may_use(self, obj: Object) -> bool:
        return self._in_scope(obj) or self._may_change(obj)

    def _theirs(self, kind: Resource, namespace: str, is_affected: Callable[[Object], bool]) -> Iterator[Object]:
        return (item for item in self._api.items(kind, namespace) if is_affected(item) and not self._may_change(item))


def _named(obj: Object) -> str:
    return f"{placed_title_of(obj)}, which is not the test's"


def made_by_olm(csv: Object) -> Iterator[tuple[Resource, str, str]]:
    """The kind, namespace and name of each object that OLM would make for this CSV, or overwrite."""
    namespace, spec = namespace_of(csv), csv.get("spec")
    apis = maps(spec, "apiservicedefinitions", "owned")
    yield from ((API_SERVICES, "", api_service_name(api)) for api in apis)
    for entry in maps(spec, "install", "spec", "deployments"):
        yield DEPLOYMENTS, namespace, str(entry.get("name") or "")
    yield from ((resource, namespace, name_of(csv)) for resource in (ROLES, ROLE_BINDINGS))
    for server in (*apis, *maps(spec, "webhookdefinitions")):
        service = f"{server.get('deploymentName')}-service"
        yield SERVICES, namespace, service
        yield from ((resource, namespace, f"{service}-cert") for resource in (SECRETS, ROLES, ROLE_BINDINGS))
        yield ROLE_BINDINGS, "kube-system", f"{service}-auth-reader"
        yield CLUSTER_ROLE_BINDINGS, "", f"{service}-system:auth-delegator"


def _changed_by_olm(csv: Object) -> Iterator[tuple[Resource, str, str | None]]:
    """Deleting a CSV turns off the conversion webhook of each CRD that it names, even one that it does not own."""
    spec = csv.get("spec")
    yield SERVICE_VERSIONS, namespace_of(csv), dig(spec, "replaces")
    yield from ((CRDS, "", crd.get("name")) for crd in maps(spec, "customresourcedefinitions", "owned"))
    for hook in maps(spec, "webhookdefinitions"):
        yield from ((CRDS, "", name) for name in entries(hook, "conversionCRDs"))


def _selects(selecting: Object, labels: dict[str, str]) -> bool:
    if not (selector := dig(selecting, "spec", "selector")):
        return False
    is_plain = selecting["apiVersion"] == "v1"
    return Selector.from_api({"matchLabels": selector} if is_plain else selector).matches(labels)


def _would_adopt(controller: Object, obj: Object) -> bool:
    """A Deployment takes pods only through a ReplicaSet, which asks for the hash of its template too."""
    is_out_of_reach = DEPLOYMENTS.is_kind_of(controller) and PODS.is_kind_of(obj)
    if controller_of(obj) or (is_out_of_reach and "pod-template-hash" not in labels_of(obj)):
        return False
    return _selects(controller, labels_of(obj))


def _is_left_to(storage_class: str, claim: Object) -> bool:
    return class_of(claim) == storage_class and is_unbound(claim) and "selector" not in claim["spec"]


def _storage_of(volume: Object) -> str:
    """A text that identifies the volume's disk or folder. It is empty for a source that is not known here."""
    spec = volume["spec"]
    if "csi" in spec:
        return f"{spec['csi'].get('driver')} {spec['csi'].get('volumeHandle')}"
    path = dig(spec, "hostPath", "path") or dig(spec, "local", "path") or dig(spec, "nfs", "path")
    return json.dumps([path.rstrip("/"), dig(spec, "nfs", "server"), spec.get("nodeAffinity")]) if path else ""
