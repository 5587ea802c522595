"""What a cluster held when it was new, and putting it back that way."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from pytest_opregress.backends.interface import CannotReset
from pytest_opregress.cluster.addresses import API_SERVER_SERVICE
from pytest_opregress.kube.api import METADATA_LIST, Api
from pytest_opregress.kube.crds import WITHOUT_CONVERSION
from pytest_opregress.kube.errors import Conflict, Refused, WebhookUnavailable
from pytest_opregress.kube.objects import (
    SYSTEM_NAMESPACE,
    Object,
    controller_of,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.resources import CRDS, NAMESPACES, PODS, Resource
from pytest_opregress.kube.round_trips import POLICY_SECONDS, RoundTrips
from pytest_opregress.processes.threads import THREAD_PREFIX

RESET_SECONDS = 60
_POD_MAKERS = ("CronJob", "Deployment", "DaemonSet", "StatefulSet", "Job", "ReplicaSet", "ReplicationController")
# What could block or undo a deletion goes first; kinds that are not listed go where None stands.
_ORDER = (
    *("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "ValidatingAdmissionPolicyBinding"),
    *("APIService", *_POD_MAKERS, "Node", "Pod", None, "CustomResourceDefinition", "Namespace"),
)
# The cluster's own components keep changing objects of these kinds.
_SELF_CHANGING = ("Lease", "Endpoints", "EndpointSlice", "Pod", "CSINode", "CertificateSigningRequest")
# Putting an object of these kinds back would start a rollout, or need the same uid.
_IRREPLACEABLE = ("Deployment", "DaemonSet", "ReplicaSet", "StatefulSet", "Service")
_Identity = tuple[str, str]


@dataclass(frozen=True)
class Suspects:
    """Where a cluster may differ from its snapshot."""

    resources: Sequence[Resource]
    spared_versions: Collection[str] = ()  # An object at one of these resource versions stays, though it is new.


@dataclass
class Restoration:
    """What it took to put a cluster back."""

    suspected_kinds: set[str] = field(default_factory=set)
    removed_kinds: set[str] = field(default_factory=set)
    removed_uids: set[str] = field(default_factory=set)


@dataclass
class _Differences:
    extra: dict[Resource, list[Object]] = field(default_factory=dict)
    altered: list[tuple[Resource, Object, Object | None]] = field(default_factory=list)
    partly_spared: set[Resource] = field(default_factory=set)


class Snapshot:
    """The objects of a new cluster. A `ManagedPlane` holds it, and restores it between tests."""

    def __init__(self, api: Api, round_trips: RoundTrips, resources: Iterable[Resource]) -> None:
        self._api, self._round_trips = api, round_trips
        self._objects: dict[tuple[str, str], dict[_Identity, Object]] = {}
        for resource in resources:
            if resource.kind != "Event" and (found := api.items(resource)):
                self._objects[resource.group, resource.kind] = {_identity(obj): obj for obj in found}
        self._uids = {uid_of(obj) for known in self._objects.values() for obj in known.values()}
        self._real_nodes = {name for _, name in self._objects.get(("", "Node"), {})}

    def holds(self, obj: Object) -> bool:
        """Whether the object came with the cluster, or was made by a workload that did."""
        is_made_by_ours = obj["kind"] in _SELF_CHANGING and controller_of(obj).get("uid") in self._uids
        return uid_of(obj) in self._uids or is_made_by_ours or namespace_of(obj) == SYSTEM_NAMESPACE

    def identities(self, resource: Resource) -> list[_Identity]:
        """The namespace and name of each object of that kind."""
        return list(self._objects.get((resource.group, resource.kind), {}))

    def restore(self, suspects: Callable[[], Suspects], is_creating: Callable[[], bool]) -> Restoration:
        """Undo changes to the kinds that `suspects` names, until only Events are new after a round trip.

        `is_creating` says whether a controller's request is on its way, and could still add an object.
        """
        done = Restoration()
        try:
            self._undo_until_same(suspects, is_creating, done)
        except WebhookUnavailable:  # With its conversion webhook down, a CRD's objects cannot even be listed.
            for crd in self._api.items(CRDS):
                if dig(crd, "spec", "conversion", "strategy") == "Webhook":
                    self._api.patch(CRDS, crd, WITHOUT_CONVERSION)
            self._undo_until_same(suspects, is_creating, done)
        if any(kind.endswith("AdmissionPolicyBinding") for kind in done.removed_kinds):
            time.sleep(POLICY_SECONDS)
        return done

    def _undo_until_same(
        self, suspects: Callable[[], Suspects], is_creating: Callable[[], bool], done: Restoration
    ) -> None:
        deadline, repairs = time.monotonic() + RESET_SECONDS, 0
        with ThreadPoolExecutor(4, THREAD_PREFIX) as pool:
            for passes in itertools.count():
                has_caught_up = passes > 0 and not is_creating()
                suspected = suspects()
                differences = self._compare(suspected, pool)
                done.suspected_kinds |= {resource.kind for resource in suspected.resources}
                done.removed_kinds |= {resource.kind for resource in differences.extra}
                done.removed_uids |= {uid_of(obj) for objects in differences.extra.values() for obj in objects}
                if differences.altered:
                    repairs += 1
                if time.monotonic() > deadline or repairs > 4:
                    raise CannotReset("it keeps changing")
                self._undo(differences, pool)
                # The cluster's own components never stop making Events.
                is_same = not differences.altered and all(item.kind == "Event" for item in differences.extra)
                if has_caught_up and is_same:
                    break
                self._round_trips.await_controllers()  # A controller may still have been making something.

    def _compare(self, suspects: Suspects, pool: ThreadPoolExecutor) -> _Differences:
        def read(resource: Resource) -> tuple[Resource, list[Object]]:
            is_known = (resource.group, resource.kind) in self._objects
            return resource, self._api.items(resource, metadata_only=not is_known)

        differences, spared = _Differences(), suspects.spared_versions
        for resource, present in pool.map(read, suspects.resources):
            known = self._objects.get((resource.group, resource.kind), {})
            unspared = [obj for obj in present if dig(obj, "metadata", "resourceVersion") not in spared]
            if len(unspared) < len(present):
                differences.partly_spared.add(resource)
            if extra := [obj for obj in unspared if self._is_extra(obj, known)]:
                differences.extra[resource] = extra
            now = {_identity(obj): obj for obj in present}
            # On embedded, nothing else would put the API server's endpoints back.
            steady = [key for key in known if resource.kind not in _SELF_CHANGING or key == API_SERVER_SERVICE]
            altered = [key for key in steady if _is_altered(known[key], now.get(key))]
            differences.altered += [(resource, known[key], now.get(key)) for key in altered]
        return differences

    def _is_extra(self, obj: Object, known: dict[_Identity, Object]) -> bool:
        if obj["kind"] == "Event":
            return True
        if obj["kind"] == "Pod" and dig(obj, "spec", "nodeName") not in (None, *self._real_nodes):
            return True
        return _identity(obj) not in known and not self.holds(obj)

    def _undo(self, differences: _Differences, pool: ThreadPoolExecutor) -> None:
        def stage(resource: Resource) -> int:
            return _ORDER.index(resource.kind if resource.kind in _ORDER else None)

        # A dying operator can make more pods, and a real kubelet cannot end a pod whose namespace has gone.
        may_get_pods = self._real_nodes and any(item.kind in (*_POD_MAKERS, "Pod") for item in differences.extra)
        for resource in sorted(differences.extra, key=stage):
            if may_get_pods and (resource.group, resource.kind) == ("", "Namespace"):
                continue
            objects = differences.extra[resource]
            if (resource.group, resource.kind) == ("", "Pod") and self._real_nodes:
                self._stop_real_pods(objects)
            self._remove(resource, objects, pool, may_sweep=resource not in differences.partly_spared)
        for resource, before, now in differences.altered:
            self._put_back(resource, before, now)

    def _stop_real_pods(self, pods: list[Object]) -> None:
        """Deleted by force, a container would live on for a while, and could act on the next test's objects."""
        bound = {uid_of(pod) for pod in pods if dig(pod, "spec", "nodeName") in (None, *self._real_nodes)}
        for pod in pods:
            if uid_of(pod) in bound:
                self._strip_finalizers(PODS, pod)
                self._api.delete(PODS, pod, gracePeriodSeconds=1)
        self._round_trips.require(
            lambda: not bound & set(map(uid_of, self._api.items(PODS, metadata_only=True))), "pods to stop"
        )

    def _remove(self, resource: Resource, objects: list[Object], pool: ThreadPoolExecutor, may_sweep: bool) -> None:
        is_namespace = (resource.group, resource.kind) == ("", "Namespace")

        def remove_one(obj: Object) -> None:
            if is_namespace:
                # Emptied first, or the namespace controller would wipe the next namespace of this name.
                bare = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name_of(obj)}, "spec": {}}
                self._api.json_if_there("PUT", NAMESPACES.path(None, name_of(obj), "finalize"), bare)
            left = self._api.delete(resource, obj, gracePeriodSeconds=0) or {}
            if is_namespace and is_terminating(left):
                self._api.delete(resource, obj)
            self._strip_finalizers(resource, left)

        def remove_all(namespace: str, members: list[Object]) -> None:
            options = {"gracePeriodSeconds": "0", "propagationPolicy": "Background"}  # 1.25 refuses these in a body.
            self._api.send("DELETE", resource.path(namespace), query=options, headers={"Accept": METADATA_LIST})
            for obj in members:
                self._strip_finalizers(resource, obj)

        shared = {namespace for namespace, _ in self._objects.get((resource.group, resource.kind), {})}
        by_namespace = defaultdict(list)
        for obj in objects:
            by_namespace[namespace_of(obj)].append(obj)
        is_sweepable = "deletecollection" in resource.verbs and resource.kind != "CustomResourceDefinition"
        jobs = []
        for namespace, members in by_namespace.items():
            if len(members) > 1 and namespace not in shared and is_sweepable and may_sweep:
                jobs.append(pool.submit(remove_all, namespace, members))
            else:
                jobs += [pool.submit(remove_one, obj) for obj in members]
        for job in jobs:
            try:
                job.result()
            except Refused as error:
                if error.status not in (404, 405, 409):  # The next comparison shows whether it went.
                    raise

    def _strip_finalizers(self, resource: Resource, obj: Object) -> None:
        if dig(obj, "metadata", "finalizers"):
            self._api.patch(resource, obj, {"metadata": {"finalizers": None}})

    def _put_back(self, resource: Resource, before: Object, now: Object | None) -> None:
        is_gone = now is None or is_terminating(now)
        if resource.kind in _IRREPLACEABLE or (is_gone and (now or resource.kind in ("Namespace", "Node"))):
            raise CannotReset(f"{resource.kind} {name_of(before)} was changed or deleted")
        with suppress(Conflict):  # The next comparison tries again.
            if now is None:
                self._api.create(resource, _content(before))
            else:
                body = _content(before)
                body["status"] = now.get("status")
                body["metadata"]["resourceVersion"] = now["metadata"]["resourceVersion"]
                self._api.send("PUT", resource.path(*_identity(before)), body)


def _identity(obj: Object) -> _Identity:
    return namespace_of(obj), name_of(obj)


def _is_altered(before: Object, now: Object | None) -> bool:
    if now is None or is_terminating(now):
        return True
    return SYSTEM_NAMESPACE not in _identity(before) and _content(now) != _content(before)


def _content(obj: Object) -> Object:
    """The part of an object that a person could have changed."""
    kept = ("name", "namespace", "labels", "annotations", "finalizers", "ownerReferences")
    content = {key: value for key, value in obj.items() if key != "status"}
    if obj.get("aggregationRule"):
        content.pop("rules", None)  # A controller gathers the rules from other roles.
    return content | {"metadata": {key: value for key, value in obj["metadata"].items() if key in kept}}
