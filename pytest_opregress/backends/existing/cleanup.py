"""Removes what one test made and restores what it changed, whether it has just ended or was killed long ago."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from enum import Enum, auto

from pytest_opregress.backends.existing import changes
from pytest_opregress.backends.existing.inventory import Inventory
from pytest_opregress.backends.existing.journal import RUN_LABEL, Journal
from pytest_opregress.backends.existing.ownership import Ownership
from pytest_opregress.backends.existing.writers import writes_to
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import Conflict
from pytest_opregress.kube.objects import (
    Object,
    dig,
    finalizers_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    placed_title_of,
    uid_of,
)
from pytest_opregress.kube.resources import (
    CLAIMS,
    CRDS,
    EVENTS,
    NAMESPACES,
    OPERATOR_GROUPS,
    PODS,
    SERVICE_VERSIONS,
    VOLUMES,
    group_of,
    is_built_in,
)
from pytest_opregress.processes.threads import wait_until

OPERATOR_SECONDS = 60  # The test's operator has this long to do its own cleaning up, before it is removed.
FINALIZER_SECONDS = 20  # No finalizer is taken off sooner than this after the deletion.
PATIENCE = 180
PASSES = 3  # Until it has gone, an operator can make more.
MOST_CONFLICTS = 20
MOST_NAMED = 8
_WORKLOAD_PATHS = ("/apis/apps/", "/apis/batch/")
_WORKLOAD_ENDS = (f"/{PODS.plural}", f"/{SERVICE_VERSIONS.plural}")
_OF_KUBERNETES = re.compile(r"orphan|foregroundDeletion|([\w.-]+\.)?(kubernetes|k8s)\.io(/.*)?")


class _Stage(Enum):
    CALLERS = auto()  # webhooks and aggregated APIs, which could block the rest
    OPERATED = auto()  # custom objects, and whatever else has a controller's finalizer
    WORKLOADS = auto()
    OTHERS = auto()
    HOLDERS = auto()  # what holds other objects or their data


# What an operator looks after goes while it runs, and what it leaves goes before the Secrets and rights that it used.
_OPERATOR_STAGES = (_Stage.OPERATED, _Stage.WORKLOADS)
_ORDER = (_Stage.CALLERS, *_OPERATOR_STAGES, *_OPERATOR_STAGES, _Stage.OTHERS, _Stage.HOLDERS)


class Cleanup:
    """One attempt to clean up after a test. What it cannot do stays in the journal, for the next run."""

    def __init__(self, api: Api, journal: Journal, inventory: Inventory) -> None:
        self._api, self._journal, self._inventory, self._ownership = api, journal, inventory, inventory.ownership
        self.warnings: list[str] = []
        self._deleted: dict[str, Object] = {}
        self._failures: dict[str, str] = {}  # the latest for each object, by uid
        self._has_searched = False  # whether every namespace has been looked at once
        self._problems: list[str] = []

    @property
    def removed(self) -> list[str]:
        gone = [obj for uid, obj in self._deleted.items() if uid not in self._ownership.objects]
        return sorted({placed_title_of(obj) for obj in gone})

    def perform(self, known_uids: Collection[str] = ()) -> None:
        """Raises HarnessError. The Events about `known_uids` go too, where those objects have gone."""
        try:
            if self._journal.collections:
                self._remove_objects()
                self._report_leftovers()
                self._remove_events({*known_uids, *self._ownership.deleted} - self._ownership.objects.keys())
            for path in dict.fromkeys(change["path"] for change in self._journal.changes):
                with self._noting_problems():
                    self.warnings += changes.restore(self._api, self._journal, path)
            if self._problems:
                lines = "".join(f"\n  {line}" for line in dict.fromkeys(self._problems))
                raise HarnessError(
                    f"could not clean up all that {self._journal.name} lists; the next run tries again:{lines}"
                )
        except BaseException:
            self._journal.give_up()
            raise
        self._journal.remove()

    def _remove_objects(self) -> None:
        self._refresh()
        for _ in range(PASSES):
            before = set(self._ownership.objects)
            for stage in _ORDER:
                if due := [obj for obj in self._ownership.objects.values() if self._is_due(obj, stage)]:
                    # An owner goes first, or its controller would replace what it loses.
                    due.sort(key=lambda obj: -len(self._ownership.going_with(obj)))
                    self._await_removal([obj for obj in due if self._delete(obj, stage)])
                    self._refresh()
            if self._inventory.gaps:
                self._refresh()
            elif before == self._ownership.objects.keys() and not self._failures:
                break

    def _refresh(self) -> None:
        self._inventory.refresh(searches_everywhere=not self._has_searched)
        self._has_searched |= not self._inventory.gaps

    def _is_due(self, obj: Object, stage: _Stage) -> bool:
        ownership = self._ownership
        if _stage_of(obj) is not stage or not ownership.may_go(obj):
            return False
        if self._inventory.gaps:  # While a list is incomplete, an object may go only if that affects no other.
            return ownership.is_own(obj) and stage is not _Stage.HOLDERS and not CLAIMS.is_kind_of(obj)
        if stage is _Stage.HOLDERS:
            return not any(is_terminating(item) or ownership.at_risk(item) for item in ownership.contents(obj))
        if ownership.is_own(obj):
            return True
        # The object's namespace or CRD would take it along, but it must go at its own stage, as the test's own do.
        is_in_the_way = stage is _Stage.WORKLOADS or finalizers_of_controllers(obj) or ownership.own_definition(obj)
        holder = ownership.holder_of(obj)
        is_holder_going = holder and all(map(ownership.may_go, ownership.contents(holder)))
        return bool(is_holder_going and (is_in_the_way or ownership.at_risk(obj)))

    def _delete(self, obj: Object, stage: _Stage) -> bool:
        """The server deletes only the very state that was judged. False if the object is not on its way out."""
        ownership = self._ownership
        with self._noting_failure(obj):
            for _ in range(MOST_CONFLICTS):
                if not self._is_due(obj, stage):
                    return False
                state = {"uid": uid_of(obj), "resourceVersion": obj["metadata"]["resourceVersion"]}
                options = {"propagationPolicy": self._policy_for(obj), "preconditions": state}
                with suppress(Conflict):
                    self._api.delete(ownership.resource_of(obj), obj, **options)
                    going = [item for item in ownership.going_with(obj) if ownership.may_go(item)]
                    self._deleted |= {uid_of(item): item for item in going}
                    ownership.note_deletion(obj)
                    return True
                if not (live := self._read_again(obj)):
                    return False
                obj = ownership.update(live)
        # Where the user may not delete a dependent, the garbage collector still does.
        return is_terminating(obj) or uid_of(obj) in self._deleted

    def _policy_for(self, obj: Object) -> str:
        if self._inventory.gaps or self._ownership.at_risk(obj):
            return "Orphan"  # Kubernetes then frees the dependents, and the test's own are deleted in their turn.
        has_pods = _stage_of(obj) is _Stage.WORKLOADS and is_built_in(obj["apiVersion"]) and not PODS.is_kind_of(obj)
        return "Foreground" if has_pods else "Background"

    def _await_removal(self, objects: list[Object]) -> None:
        has_operator = self._has_operator()
        seconds = OPERATOR_SECONDS if has_operator else PATIENCE

        def is_awaited(obj: Object) -> bool:
            with self._noting_failure(obj):
                if not (live := self._read_again(obj)):
                    return False
                waited = self._seconds_since_deletion(live)
                is_freed = not has_operator and waited >= FINALIZER_SECONDS and self._strip_finalizers(live)
                return is_freed or waited < seconds
            return False

        def have_gone() -> bool:
            objects[:] = filter(is_awaited, objects)
            return not objects

        wait_until(have_gone, seconds, longest_pause=1)

    def _has_operator(self) -> bool:
        """Whether the test's operator may still run. A new, ownerless workload may be the test's, so it counts too."""
        ownership = self._ownership
        workloads = [obj for obj in ownership.objects.values() if _stage_of(obj) is _Stage.WORKLOADS]
        return bool(self._inventory.gaps) or any(
            ownership.is_tied(obj) or ownership.may_go(obj) or self._is_stray(obj)
            for obj in filter(_can_run, workloads)
        )

    def _strip_finalizers(self, obj: Object) -> bool:
        """Take off the finalizers of the test's operator, which has gone. True if there were any."""
        paths = self._journal.collections
        has_had_workloads = any(path.startswith(_WORKLOAD_PATHS) or path.endswith(_WORKLOAD_ENDS) for path in paths)
        stripped = finalizers_of_own_operator(obj, self._ownership, has_had_workloads)
        if not stripped or not is_terminating(obj) or not self._ownership.may_go(obj):
            return False
        kept = [name for name in finalizers_of(obj) if name not in stripped]
        with suppress(Conflict):
            self._patch(obj, {"finalizers": kept, "resourceVersion": obj["metadata"]["resourceVersion"]})
            self.warnings.append(
                f"cleaning up took {', '.join(stripped)} off {placed_title_of(obj)}, since the test's operator had "
                "gone: what that guards may remain"
            )
        return True

    def _report_leftovers(self) -> None:
        """Report each object that is still there: as a problem for the next run, or as now being someone else's."""
        ownership, strays = self._ownership, []
        self._problems += self._inventory.gaps
        for obj in list(ownership.objects.values()):
            title = placed_title_of(obj)
            if not ownership.is_tied(obj) and not (is_terminating(obj) and ownership.may_go(obj)):
                if self._is_stray(obj):
                    strays.append(title)
            elif not self._inventory.gaps and (reason := self._why_kept(obj)):
                self.warnings.append(f"{title} stays, since {reason}. Delete it if nobody needs it")
                if RUN_LABEL in labels_of(obj):
                    with self._noting_problems():
                        self._patch(obj, {"labels": {RUN_LABEL: None}})
            elif is_terminating(obj) and finalizers_of(obj):
                held = ", ".join(finalizers_of(obj))
                remedy = "if that has gone for good, take the finalizer off with `kubectl edit`"
                self._problems.append(
                    f"{title} is still being deleted, and waits for the controller of {held}: {remedy}"
                )
            else:
                self._problems.append(f"{title} is still there{self._failures.get(uid_of(obj), '')}")
        if strays:
            names = ", ".join(strays[:MOST_NAMED]) + (" and more" if len(strays) > MOST_NAMED else "")
            self.warnings.append(f"new but not provably the test's, so not removed: {names}")

    def _why_kept(self, obj: Object) -> str | None:
        if not is_terminating(obj):
            for item in self._ownership.contents(obj):
                if not self._ownership.may_go(item):
                    return f"{placed_title_of(item)} would go with it, and is not provably the test's"
        return self._ownership.why_taken(obj)

    def _is_stray(self, obj: Object) -> bool:
        is_accounted_for = owners_of(obj) or any(
            key.startswith(("opregress.test/", "endpoints.kubernetes.io/", "ipaddress.")) for key in labels_of(obj)
        )
        is_being_reclaimed = dig(obj, "spec", "persistentVolumeReclaimPolicy") == "Delete"
        is_near = namespace_of(obj) in ("", *self._inventory.namespaces)
        is_new = self._journal.is_new(obj) and not is_terminating(obj)
        return is_new and is_near and not (is_accounted_for or is_being_reclaimed or self._ownership.is_incidental(obj))

    def _remove_events(self, uids: set[str]) -> None:
        """`default` is searched too, since it holds the Events about cluster-scoped objects."""
        for namespace in sorted({"default", *self._inventory.namespaces}):
            with suppress(HarnessError):  # Events expire within hours anyway.
                for event in self._api.items(EVENTS, namespace):
                    if dig(event, "involvedObject", "uid") in uids or self._journal.has_labelled(event):
                        self._api.delete(EVENTS, event, preconditions={"uid": uid_of(event)})

    def _read_again(self, obj: Object) -> Object | None:
        live = self._api.metadata(self._ownership.resource_of(obj), namespace_of(obj), name_of(obj))
        return live if live and uid_of(live) == uid_of(obj) else None

    def _patch(self, obj: Object, metadata: Object) -> None:
        self._api.patch(self._ownership.resource_of(obj), obj, {"metadata": metadata | {"uid": uid_of(obj)}})

    def _seconds_since_deletion(self, obj: Object) -> float:
        """The time is measured by the server's clock, so that a later run does not wait all over again."""
        deleted = dig(obj, "metadata", "deletionTimestamp")
        return (self._journal.now - datetime.fromisoformat(deleted)).total_seconds() if deleted else 0

    @contextmanager
    def _noting_failure(self, obj: Object) -> Iterator[None]:
        """Remember an error about the object, to be reported only if the object is still there at the end."""
        try:
            yield
        except HarnessError as error:
            self._failures[uid_of(obj)] = f": {error}"

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except HarnessError as error:
            self._problems.append(str(error))


def _stage_of(obj: Object) -> _Stage:
    group = group_of(obj["apiVersion"])
    if any(kind.is_kind_of(obj) for kind in (NAMESPACES, CRDS, VOLUMES)):
        return _Stage.HOLDERS
    if group in ("admissionregistration.k8s.io", "apiregistration.k8s.io"):
        return _Stage.CALLERS
    if SERVICE_VERSIONS.is_kind_of(obj):  # The operator goes with it, and must first see to its custom objects.
        return _Stage.WORKLOADS
    if OPERATOR_GROUPS.is_kind_of(obj):
        return _Stage.OTHERS
    if group in ("apps", "batch") or (not group and obj["kind"] in ("Pod", "ReplicationController")):
        return _Stage.WORKLOADS
    return _Stage.OPERATED if finalizers_of_controllers(obj) or not is_built_in(obj["apiVersion"]) else _Stage.OTHERS


def _can_run(workload: Object) -> bool:
    """A kubelet takes a pod's grace period away once its containers have stopped."""
    if not PODS.is_kind_of(workload):
        return not is_terminating(workload)
    has_ended = dig(workload, "status", "phase") in ("Succeeded", "Failed")
    return not has_ended and dig(workload, "metadata", "deletionGracePeriodSeconds") != 0


def finalizers_of_controllers(obj: Object) -> list[str]:
    """The object's finalizers that are not Kubernetes' own."""
    return [name for name in finalizers_of(obj) if not _OF_KUBERNETES.fullmatch(name)]


def finalizers_of_own_operator(obj: Object, ownership: Ownership, has_had_workloads: bool) -> list[str]:
    """The finalizers that are named after an API group of the test's, or whose writer reconciles a kind of that group.

    A test that has had no workload has had no operator, so a finalizer that it did not write is someone else's.
    """
    own_groups, other_groups = _groups(ownership)
    writes, found = writes_to(obj), []
    reconcilers = _reconcilers(obj, ownership) if group_of(obj["apiVersion"]) in own_groups else set()
    for name in finalizers_of_controllers(obj):
        writers = [write for write in writes if write.holds_finalizer(name)]
        is_by_a_reconciler = any(write.manager in reconcilers for write in writers)
        is_operators = _is_named_for(name, own_groups) or (is_by_a_reconciler and not _is_named_for(name, other_groups))
        is_by_the_test = any(ownership.writers.is_the_test(obj, write) for write in writers)
        if is_operators and (has_had_workloads or is_by_the_test):
            found.append(name)
    return found


def _groups(ownership: Ownership) -> tuple[set[str], set[str]]:
    """The test's API groups, and the others. If one CRD of a group is someone else's, their operator may serve all."""
    present = ownership.of_kind(CRDS)
    own = [*filter(ownership.is_own, present), *filter(CRDS.is_kind_of, ownership.deleted.values())]
    others = {_group_of(crd) for crd in present if not ownership.is_own(crd)}
    return set(map(_group_of, own)) - others, others


def _reconcilers(obj: Object, ownership: Ownership) -> set[str]:
    """The managers that write the object's status and nothing of anyone else's: many programs are named `manager`."""
    reporting = {write.manager for write in writes_to(obj) if "f:status" in write.fields and not write.is_by_a_person}
    theirs = [item for item in ownership.objects.values() if not ownership.may_go(item)]
    return reporting - {write.manager for item in theirs for write in writes_to(item)}


def _is_named_for(finalizer: str, groups: set[str]) -> bool:
    return any(f".{finalizer.partition('/')[0]}".endswith(f".{group}") for group in groups)


def _group_of(crd: Object) -> str:
    return name_of(crd).partition(".")[2]
