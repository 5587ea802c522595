"""Runs the add-ons of one test."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from pytest_opregress.addons.registry import addon_defining, new_addon
from pytest_opregress.cluster.addon import AddonHost, MakesSecrets, Round
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object, identity_of
from pytest_opregress.kube.watch import Watch
from pytest_opregress.processes.threads import in_background
from pytest_opregress.results.notes import Note, NoteKind

RETRY_SECONDS = 0.5


class Addons:
    """The add-ons of one test, and the thread that runs them. The test's `Execution` holds it.

    The thread serves whatever an operator makes. The test never relies on it, but does rounds of its own in
    `catch_up`. With no add-on there is no thread and no request.
    """

    def __init__(self, names: Iterable[str], host: AddonHost) -> None:
        self._host = host
        self._addons = {name: new_addon(name, host) for name in dict.fromkeys(names)}
        self._lock = threading.RLock()
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._cleanup = ExitStack()
        self._watches: list[Watch] = []
        self._failure: str | None = None
        self._last_round = Round()
        self._busy_rounds = 0
        self._not_exercised: dict[Note, None] = {}  # an ordered set

    @property
    def stand_ins(self) -> list[str]:
        return [f"{name}: {addon.stand_in}" for name, addon in self._addons.items()]

    def start(self) -> None:
        if not self._addons:
            return
        for addon in self._addons.values():
            addon.install()
        for resource in {resource for addon in self._addons.values() for resource in addon.watched}:
            self._watches.append(watch := Watch(self._host.client.api, resource, lambda *_: self._wake.set()))
            self._cleanup.callback(watch.stop)
        thread = in_background("addons", self._run)
        self._cleanup.callback(thread.join)  # A write that came after the reset would reach the next test.

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()
        self._cleanup.close()

    def defines(self, api_version: str) -> bool:
        return addon_defining(api_version) in self._addons

    def owes(self, obj: Object) -> bool:
        """Whether an add-on should have made this object by its last round, and could not."""
        return identity_of(obj) in self._last_round.owed

    def may_stub(self, stub: Object, coming: list[Object], default_namespace: str) -> bool:
        """`coming` is all that the step sends."""
        makers = [addon for addon in self._addons.values() if isinstance(addon, MakesSecrets)]
        with self._lock:
            objections = (maker.forbids_stub(stub, coming, default_namespace) for maker in makers)
            return not (self.owes(stub) or (stub["kind"] == "Secret" and any(objections)))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For objects that the add-ons must see all at once, or the outcome would depend on timing."""
        with self._lock:
            yield

    def catch_up(self) -> bool:
        """Return once nothing is left that they can do, and their writes are in force. True if they had work."""
        if not self._addons:
            return False
        before = self._busy_rounds
        with self._lock:
            self._host.client.round_trips.require(self._is_settled, "the add-ons, whose work something keeps changing")
            for addon in self._addons.values():
                addon.await_effect()
            if self._last_round.is_blocked:
                self._wake.set()  # A refused write is no change, so no watch would make the thread retry it.
            return self._busy_rounds != before

    def check_health(self) -> None:
        if failure := self._failure or next((watch.failure for watch in self._watches if watch.failure), None):
            raise HarnessError(f"an add-on ({', '.join(self._addons)}) failed: {failure}")

    def notes(self) -> list[Note]:
        """Only the last round's warnings count, since a later step may have brought what was missing."""
        with self._lock:
            return [*self._not_exercised, *self._last_round.notes]

    def _is_settled(self) -> bool:
        self._do_round()
        self.check_health()
        return self._last_round.is_settled

    def _run(self) -> None:
        while not self._failure:
            self._wake.wait(RETRY_SECONDS if self._last_round.is_blocked else None)
            self._wake.clear()
            if self._stopping.is_set():
                return
            with self._lock:
                self._do_round()
                if not self._last_round.is_settled:
                    self._wake.set()

    def _do_round(self) -> None:
        this_round = Round()
        try:
            for addon in self._addons.values():
                addon.reconcile(this_round)
        except Exception as error:  # Only its text is kept, since the frames of its traceback can hold private keys.
            self._failure = str(error) if isinstance(error, HarnessError) else repr(error)
            return
        self._last_round = this_round
        self._busy_rounds += not this_round.is_settled
        self._not_exercised |= dict.fromkeys(note for note in this_round.notes if note.kind is NoteKind.NOT_EXERCISED)
