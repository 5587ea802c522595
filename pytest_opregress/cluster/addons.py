"""What every add-on offers, and the running of one test's add-ons."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from pytest_opregress import leaves
from pytest_opregress.cluster.admission_hooks import Hook
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import Conflict, Refused, WebhookUnavailable
from pytest_opregress.kube.objects import Identity, Object, dig, identity_of, namespace_of, title_of
from pytest_opregress.kube.resources import Resource, group_of
from pytest_opregress.kube.watch import Watch
from pytest_opregress.processes.threads import in_background
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.cluster import ClusterSpec

RETRY_SECONDS = 0.5


@dataclass(frozen=True)
class AddonHost:
    """The cluster of one test, as an add-on is given it."""

    client: KubeClient
    redactor: Redactor
    cluster: ClusterSpec
    add_hook: Callable[[Hook], None]  # raises HarnessError where the server cannot call one


@dataclass
class Reconciliation:
    """What one look at the cluster came to. `Addons` makes it, and each add-on adds to it."""

    is_settled: bool = True  # Nothing was changed, so another look would find nothing to do.
    is_blocked: bool = False  # The server turned down a write, which is worth trying again later.
    notes: list[Note] = field(default_factory=list)
    owed: set[Identity] = field(default_factory=set)  # what an add-on should make, and so far cannot

    def note(self, kind: NoteKind, obj: Object, text: str) -> None:
        place = f" in {namespace}" if (namespace := namespace_of(obj)) else ""
        self.notes.append(Note(kind, f"{title_of(obj)}{place}: {text}"))

    @contextmanager
    def writing(self, obj: Object) -> Iterator[None]:
        """The test's own webhooks, policies and quotas may stop a write, and that is no error."""
        try:
            yield
        except Conflict:
            self.is_settled = False
        except (Refused, WebhookUnavailable) as error:
            self.is_blocked = True
            self.note(NoteKind.WARNING, obj, f"an add-on could not write it: {error.message}")

    def note_write(self, before: Object | None, after: Object | None) -> None:
        """A write counts only if it changed the object, since a mutating webhook can undo it each time."""
        if dig(before, "metadata", "resourceVersion") != dig(after, "metadata", "resourceVersion"):
            self.is_settled = False


class Addon(Protocol):
    """One add-on in one test. The test's `Addons` holds it, and never calls it from two threads at once."""

    stand_in: str  # what it is, in the words of a result
    watched: tuple[Resource, ...]  # A change to an object of these kinds has it reconcile.

    def install(self) -> None:
        """Make the add-on's own objects, such as its CRDs, and return once they can be used."""

    def reconcile(self, reconciliation: Reconciliation) -> None:
        """Read the server, never a cache, and do what is due."""

    def await_effect(self) -> None:
        """Return once the control plane acts on all that it has written."""


@runtime_checkable
class MakesSecrets(Protocol):
    """An `Addon` that makes Secrets for objects of built-in kinds, which an installer may not yet have sent."""

    def forbids_stub(self, secret: Object, coming: list[Object], default_namespace: str) -> bool:
        """Whether this stub would take the place of its work, or hide a mistake in asking for it."""


@runtime_checkable
class ProvisionsVolumes(Protocol):
    """An `Addon` that gives claims their volumes, so that they need no stub."""

    def would_provision(self, claim: Object) -> bool:
        """The claim is as a manifest has it, or is a StatefulSet's template of one."""


class Addons:
    """The add-ons of one test, and the thread that runs them. The test's `Execution` holds it.

    The thread serves whatever an operator makes. The test never relies on it, but reconciles for itself in
    `catch_up`. With no add-on there is no thread and no request.
    """

    def __init__(self, names: Iterable[str], host: AddonHost) -> None:
        self._host = host
        self._addons = {name: leaves.new_addon(name, host) for name in dict.fromkeys(names)}
        self._lock = threading.RLock()
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._cleanup = ExitStack()
        self._watches: list[Watch] = []
        self._thread: threading.Thread | None = None
        self._failure: str | None = None
        self._last_reconciliation = Reconciliation()
        self._busy_count = 0
        self._not_exercised: dict[Note, None] = {}  # an ordered set

    @property
    def stand_ins(self) -> list[str]:
        return [f"{name}: {addon.stand_in}" for name, addon in self._addons.items()]

    def start(self) -> None:
        if self._addons:
            self._start(list(self._addons.values()))

    def get(self, name: str) -> Addon | None:
        return self._addons.get(name)

    def add(self, name: str, addon: Addon) -> None:
        """Start an add-on that a step turns out to need, such as the imitation of OLM."""
        with self._lock:
            self._start([addon])
            self._addons[name] = addon

    def _start(self, addons: list[Addon]) -> None:
        for addon in addons:
            addon.install()
        for resource in {resource for addon in addons for resource in addon.watched}:
            self._watches.append(watch := Watch(self._host.client.api, resource, lambda *_: self._wake.set()))
            self._cleanup.callback(watch.stop)
        if not self._thread:
            self._thread = in_background("addons", self._run)
            self._cleanup.callback(self._thread.join)  # A write that came after the reset would reach the next test.

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()
        self._cleanup.close()

    def defines(self, api_version: str) -> bool:
        return leaves.addon_defining(group_of(api_version)) in self._addons

    def owes(self, obj: Object) -> bool:
        """Whether an add-on should have made this object by now, and could not."""
        return identity_of(obj) in self._last_reconciliation.owed

    def may_stub(self, stub: Object, coming: list[Object], default_namespace: str) -> bool:
        """`coming` is all that the step sends."""
        makers = [addon for addon in self._addons.values() if isinstance(addon, MakesSecrets)]
        with self._lock:
            objections = (maker.forbids_stub(stub, coming, default_namespace) for maker in makers)
            return not (self.owes(stub) or (stub["kind"] == "Secret" and any(objections)))

    def would_provision(self, claim: Object) -> bool:
        provisioners = [addon for addon in self._addons.values() if isinstance(addon, ProvisionsVolumes)]
        return any(provisioner.would_provision(claim) for provisioner in provisioners)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The add-ons see all that is written in this block at once, so that timing cannot change the outcome."""
        with self._lock:
            yield

    def catch_up(self) -> bool:
        """Wait until the add-ons have done all that they can, and it is in force. Returns whether they had work."""
        if not self._addons:
            return False
        before = self._busy_count
        with self._lock:
            self._host.client.round_trips.require(self._is_settled, "the add-ons, whose work something keeps changing")
            for addon in self._addons.values():
                addon.await_effect()
            if self._last_reconciliation.is_blocked:
                self._wake.set()  # A refused write is no change, so no watch would make the thread retry it.
            return self._busy_count != before

    def check_health(self) -> None:
        if failure := self._failure or next((watch.failure for watch in self._watches if watch.failure), None):
            raise HarnessError(f"an add-on ({', '.join(self._addons)}) failed: {failure}")

    def notes(self) -> list[Note]:
        """Only the latest warnings count, since a later step may have brought what was missing."""
        with self._lock:
            return [*self._not_exercised, *self._last_reconciliation.notes]

    def _is_settled(self) -> bool:
        self._reconcile()
        self.check_health()
        return self._last_reconciliation.is_settled

    def _run(self) -> None:
        while not self._failure:
            self._wake.wait(RETRY_SECONDS if self._last_reconciliation.is_blocked else None)
            self._wake.clear()
            if self._stopping.is_set():
                return
            with self._lock:
                self._reconcile()
                if not self._last_reconciliation.is_settled:
                    self._wake.set()

    def _reconcile(self) -> None:
        reconciliation = Reconciliation()
        try:
            for addon in self._addons.values():
                addon.reconcile(reconciliation)
        except Exception as error:  # Only its text is kept, since the frames of its traceback can hold private keys.
            self._failure = str(error) if isinstance(error, HarnessError) else repr(error)
            return
        self._last_reconciliation = reconciliation
        if not reconciliation.is_settled:
            self._busy_count += 1
        self._not_exercised |= dict.fromkeys(
            note for note in reconciliation.notes if note.kind is NoteKind.NOT_EXERCISED
        )
