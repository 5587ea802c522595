"""Proves what is a test's own, and so may be changed or deleted. In doubt, an object is someone else's.

These rules read no cluster. They judge the objects that an `Inventory` has listed.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import wraps

from pytest_opregress.addons.cert_manager.definitions import CERTIFICATE_NAME, CERTIFICATES
from pytest_opregress.backends.existing.journal import RUN_LABEL, Journal
from pytest_opregress.backends.existing.writers import Writers, writes_to
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    containers_of,
    created_at,
    dig,
    is_terminating,
    labels_of,
    maps,
    name_of,
    namespace_of,
    owners_of,
    placed_title_of,
    uid_of,
)
from pytest_opregress.kube.pod_rules import required_references
from pytest_opregress.kube.resources import (
    CLAIMS,
    CONFIG_MAPS,
    CRDS,
    ENDPOINTS,
    LEASES,
    NAMESPACES,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    STATEFUL_SETS,
    VOLUMES,
    Resource,
    group_of,
)
from pytest_opregress.kube.volumes import PROVISIONED_BY, can_bind, claim_names, is_claim_of, is_reserved_for

_SETUP_TIME = timedelta(seconds=30)  # how long a cluster's controllers may take to fill a new namespace
_Question = Callable[["Ownership", Object], bool]


def _false_in_a_cycle(question: _Question) -> _Question:
    """Answer False when a question leads back to itself: objects in a cycle of owners prove nothing of each other."""

    @wraps(question)
    def ask(ownership: "Ownership", obj: Object) -> bool:
        if (key := (question, uid_of(obj))) in ownership._being_asked:
            return False
        ownership._being_asked.add(key)
        try:
            return question(ownership, obj)
        finally:
            ownership._being_asked.remove(key)

    return ask


class ObjectGraph:
    """The objects that an `Inventory` has listed, with what each owns and contains."""

    def __init__(self) -> None:
        self.objects: dict[str, Object] = {}  # by uid
        self._resources: dict[tuple[str, str], Resource] = {}  # by group and kind
        self._by_kind: dict[tuple[str, str], list[Object]] = {}
        self._dependents: dict[str, list[Object]] = {}  # by the owner's uid

    def observe(self, objects: Iterable[Object], resources: Iterable[Resource]) -> None:
        """Replace the graph's objects. Of two with one uid, the first is kept, as the one that the server stores."""
        self._resources = {(resource.group, resource.kind): resource for resource in resources}
        self.objects, self._by_kind, self._dependents = {}, defaultdict(list), defaultdict(list)
        for obj in objects:
            if self.objects.setdefault(uid_of(obj), obj) is obj:
                self._by_kind[_kind_of(obj)].append(obj)
        for obj in self.objects.values():
            for owner in self.owner_uids(obj):
                self._dependents[owner].append(obj)

    def update(self, obj: Object) -> Object:
        """Take note of an object's newer metadata. Returns it as it is stored, since a kind can mirror another."""
        newer = self.objects.get(uid_of(obj), obj) | {"metadata": obj["metadata"]}
        self.observe([newer, *self.objects.values()], self._resources.values())
        return newer

    def of_kind(self, resource: Resource) -> list[Object]:
        return self._by_kind.get((resource.group, resource.kind), [])

    def resource_of(self, obj: Object) -> Resource:
        return self._resources[_kind_of(obj)]

    def crd_name_of(self, obj: Object) -> str | None:
        resource = self._resources.get(_kind_of(obj))
        return resource.crd_name if resource else None

    def namesakes(self, obj: Object) -> list[Object]:
        """The objects of the same kind and name, in any namespace."""
        return [item for item in self._by_kind.get(_kind_of(obj), []) if name_of(item) == name_of(obj)]

    def going_with(self, obj: Object) -> list[Object]:
        """The object, and all that Kubernetes would delete along with it."""
        found, waiting = {}, [obj]
        while waiting:
            item = waiting.pop()
            if uid_of(item) not in found:
                found[uid_of(item)] = item
                waiting += [*self._dependents.get(uid_of(item), []), *self.contents(item)]
        return list(found.values())

    def contents(self, holder: Object) -> list[Object]:
        if NAMESPACES.is_kind_of(holder):
            return [obj for obj in self.objects.values() if namespace_of(obj) == name_of(holder)]
        if CRDS.is_kind_of(holder):
            defined = [resource for resource in self._resources.values() if resource.crd_name == name_of(holder)]
            return [obj for resource in defined for obj in self.of_kind(resource)]
        return []

    def owners(self, obj: Object) -> list[Object]:
        return [self.objects[uid] for uid in self.owner_uids(obj) if uid in self.objects]

    def owner_uids(self, obj: Object) -> list[str]:
        """A StatefulSet's claims, a Service's Endpoints and a Certificate's Secret may lack an owner reference."""
        if owners_of(obj):
            return [owner.get("uid", "") for owner in owners_of(obj)]
        if CLAIMS.is_kind_of(obj):
            return [uid_of(item) for item in self.of_kind(STATEFUL_SETS) if is_claim_of(obj, item)]
        if ENDPOINTS.is_kind_of(obj):
            return self._uids_named(SERVICES, namespace_of(obj), name_of(obj))
        if SECRETS.is_kind_of(obj):
            return self._uids_named(CERTIFICATES, namespace_of(obj), annotations_of(obj).get(CERTIFICATE_NAME))
        return []

    def _uids_named(self, resource: Resource, namespace: str, name: str | None) -> list[str]:
        return [uid_of(obj) for obj in self.of_kind(resource) if (namespace_of(obj), name_of(obj)) == (namespace, name)]


class Ownership(ObjectGraph):
    """An object is the test's if it bears the run's label, or is younger than an owner that is the test's.

    It stops being so once someone else has taken it over. What controllers have merely put into the test's namespace,
    or made of a kind that the test defined, is *incidental*: it may go with that namespace or CRD.
    """

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self._journal = journal
        self.deleted: dict[str, Object] = {}  # the test's own objects that it has deleted, with their dependents
        self._orphans: set[str] = set()  # the uids of deleted owners' dependents, whose references may have gone
        self.writers = Writers(journal)
        self._being_asked: set[tuple[_Question, str]] = set()

    def observe(self, objects: Iterable[Object], resources: Iterable[Resource]) -> None:
        super().observe(objects, resources)
        labelled = filter(self._journal.has_labelled, self.objects.values())
        for obj in {uid_of(item): item for top in labelled for item in self.going_with(top)}.values():
            self.writers.controllers.update(self._controllers_of(obj))

    def note_deletion(self, obj: Object) -> None:
        for item in list(filter(self.is_own, self.going_with(obj))):
            self.deleted[uid_of(item)] = item
            if RUN_LABEL not in labels_of(item):
                self._orphans.add(uid_of(item))

    @_false_in_a_cycle
    def is_own(self, obj: Object) -> bool:
        return self.is_tied(obj) and not self.why_taken(obj)

    def is_tied(self, obj: Object) -> bool:
        """Whether the object would be the test's if nobody had taken it over."""
        if RUN_LABEL in labels_of(obj):
            return self._journal.has_labelled(obj)
        if not self._journal.is_new(obj):
            return False
        owner_times = [self._created_at_if_own(uid) for uid in self.owner_uids(obj)]
        is_younger = any(time and time <= created_at(obj) for time in owner_times)
        return all(owner_times) and (is_younger or uid_of(obj) in self._orphans or self._is_made_by_olm(obj))

    def why_taken(self, obj: Object) -> str | None:
        """The sign that someone else has come to rely on an object that is tied to the test, or None."""
        if taker := self.writers.taker_of(obj):
            return f"{taker} has written to it"
        if owners := self._foreign_owners(obj):
            return f"it belongs to {placed_title_of(owners[0])}, which is not the test's"
        users = [*self._foreign_users(obj), *self._foreign_storage(obj), *self._taken_releases(obj)]
        return f"it is used with {placed_title_of(users[0])}, which is not the test's" if users else None

    @_false_in_a_cycle
    def is_incidental(self, obj: Object) -> bool:
        if RUN_LABEL in labels_of(obj) or not self._journal.is_new(obj) or not self.holder_of(obj):
            return False
        if self.writers.has_a_person_written(obj) or not all(map(self.may_go, self.owners(obj))):
            return False
        is_by_controllers = self.writers.are_all_controllers(obj) or self._came_with_its_namespace(obj)
        return is_by_controllers and not self._foreign_storage(obj)

    def may_go(self, obj: Object) -> bool:
        return self.is_own(obj) or self.is_incidental(obj)

    def holder_of(self, obj: Object) -> Object | None:
        """The test's namespace or CRD that an object would go with."""
        if namespace := self._own(NAMESPACES, namespace_of(obj)):
            return namespace
        return self.own_definition(obj) if namespace_of(obj) in ("", *self._journal.namespaces) else None

    def own_definition(self, obj: Object) -> Object | None:
        return self._own(CRDS, self.crd_name_of(obj) or "")

    def at_risk(self, obj: Object) -> list[Object]:
        """The objects that others would lose if this object were deleted."""
        return [item for item in self.going_with(obj) if not self.may_go(item)]

    def _is_made_by_olm(self, obj: Object) -> bool:
        """An upgrade hands a Deployment to a younger CSV. OLM's binding in kube-system has no owner, only subjects."""
        if not self._journal.expects(obj):
            return False
        subjects = maps(obj, "subjects")
        return bool(owners_of(obj)) or (bool(subjects) and all(map(self._is_own_account, subjects)))

    def _is_own_account(self, subject: Object) -> bool:
        """An account that has gone counts too, if it was in one of the test's namespaces."""
        uids = self._uids_named(SERVICE_ACCOUNTS, subject.get("namespace", ""), subject.get("name"))
        is_near = subject.get("namespace") in self._journal.namespaces
        return is_near and all(self.may_go(self.objects[uid]) for uid in uids)

    def _own(self, resource: Resource, name: str) -> Object | None:
        return next((obj for obj in self.of_kind(resource) if name_of(obj) == name and self.is_own(obj)), None)

    def _created_at_if_own(self, uid: str) -> datetime | None:
        if owner := self.objects.get(uid):
            return created_at(owner) if self.is_own(owner) else None
        return created_at(self.deleted[uid]) if uid in self.deleted else None

    def _foreign_owners(self, obj: Object) -> list[Object]:
        """The owners that are not the test's, where a controller may only have copied the run's label from them."""
        if RUN_LABEL not in labels_of(obj) or any(self.writers.is_the_test(obj, write) for write in writes_to(obj)):
            return []
        return [owner for owner in self.owners(obj) if not self.may_go(owner)]

    def _foreign_users(self, obj: Object) -> list[Object]:
        """Other people's pods that could not restart without the object, such as those of a workload taken over."""
        if not any(kind.is_kind_of(obj) for kind in (CONFIG_MAPS, SECRETS, SERVICE_ACCOUNTS)):
            return []
        pods = [pod for pod in self._pods_beside(obj) if _needs(pod, obj) and not is_terminating(pod)]
        return [pod for pod in pods if self._journal.is_new(pod) and not self.may_go(pod)]

    def _foreign_storage(self, obj: Object) -> list[Object]:
        """Deleting a claim or a volume can destroy the data that others reach through it."""
        if VOLUMES.is_kind_of(obj):
            claims = [claim for claim in self.of_kind(CLAIMS) if is_reserved_for(obj, claim)]
            return [claim for claim in claims if can_bind(obj, claim) and not self.may_go(claim)]
        if not CLAIMS.is_kind_of(obj):
            return []
        volumes = [item for item in self.of_kind(VOLUMES) if dig(item, "spec", "claimRef", "uid") == uid_of(obj)]
        return [
            *(pod for pod in self._pods_beside(obj) if name_of(obj) in claim_names(pod) and not self.may_go(pod)),
            *(item for item in volumes if not self._journal.has_labelled(item) and not _is_made_for(item, obj)),
        ]

    def _pods_beside(self, obj: Object) -> list[Object]:
        """The pods in the object's namespace, less those that it owns, which belong to whoever the object does."""
        going = set(map(uid_of, self.going_with(obj)))
        return [
            pod for pod in self.of_kind(PODS) if namespace_of(pod) == namespace_of(obj) and uid_of(pod) not in going
        ]

    def _taken_releases(self, obj: Object) -> list[Object]:
        """Helm's upgrade writes only to what it changes, and takes over the whole release. So its record decides."""
        if not any(write.manager.lower() == "helm" for write in writes_to(obj)):
            return []
        records = [item for item in self.of_kind(SECRETS) if labels_of(item).get("owner") == "helm"]
        taken = [item for item in records if self._journal.has_labelled(item) and self.writers.taker_of(item)]
        # A hook, or a CRD of the chart's `crds` folder, does not name its release.
        return [record for record in taken if _release_of(obj) in (None, _release_of(record))]

    def _controllers_of(self, obj: Object) -> list[str]:
        """The field managers that fill the test's namespace, hold its Leases, run in its pods or tend its objects."""
        writes = writes_to(obj)
        if (LEASES.is_kind_of(obj) and self._journal.is_new(obj)) or self._came_with_its_namespace(obj):
            return [write.manager for write in writes]
        if not self.is_tied(obj):
            return []
        others = [write for write in writes if not self.writers.is_the_test(obj, write)]
        # Whoever adds an owner to an object that already has the label has adopted it, and has not made it.
        is_labelled = RUN_LABEL in labels_of(obj)
        makers = [write.manager for write in others if write.holds_owners and write.holds_run_label == is_labelled]
        if PODS.is_kind_of(obj):  # Its kubelet reports on it, and makes nothing.
            return [*makers, *_programs_of(obj)]
        return [*makers, *(write.manager for write in others if write.is_upkeep or "f:status" in write.fields)]

    def _came_with_its_namespace(self, obj: Object) -> bool:
        """What a cluster gives to every namespace is also in the one that has the journal."""
        namespace = self._own(NAMESPACES, namespace_of(obj))
        if not namespace or RUN_LABEL in labels_of(obj) or created_at(obj) - created_at(namespace) > _SETUP_TIME:
            return False
        return any(namespace_of(item) == self._journal.home for item in self.namesakes(obj))


def _is_made_for(volume: Object, claim: Object) -> bool:
    return PROVISIONED_BY in annotations_of(volume) and created_at(volume) >= created_at(claim)


def _needs(pod: Object, obj: Object) -> bool:
    if SERVICE_ACCOUNTS.is_kind_of(obj):
        return bool(dig(pod, "spec", "serviceAccountName") == name_of(obj))
    return any(need.resource.is_kind_of(obj) and need.name == name_of(obj) for need in required_references(pod))


def _release_of(obj: Object) -> str | None:
    is_record = labels_of(obj).get("owner") == "helm"
    return labels_of(obj).get("name") if is_record else annotations_of(obj).get("meta.helm.sh/release-name")


def _programs_of(pod: Object) -> list[str]:
    """Unless it chooses another, a program's field manager is its file's name, which is often that of its image."""
    paths = [(container.get("command") or [container.get("image", "")])[0] for container in containers_of(pod)]
    return [re.split("[:@]", path.rpartition("/")[2])[0] for path in paths]


def _kind_of(obj: Object) -> tuple[str, str]:
    return group_of(obj["apiVersion"]), obj["kind"]
