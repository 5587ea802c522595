"""What every add-on offers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import Conflict, Refused, WebhookUnavailable
from pytest_opregress.kube.objects import Identity, Object, dig, namespace_of, title_of
from pytest_opregress.kube.resources import Resource
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.notes import Note, NoteKind
from pytest_opregress.scenario.cluster import ClusterSpec


@dataclass(frozen=True)
class AddonHost:
    """The cluster of one test, as an add-on is given it."""

    client: KubeClient
    redactor: Redactor
    cluster: ClusterSpec


@dataclass
class Round:
    """What one look at the cluster came to. `Addons` makes it, and each add-on adds to it."""

    is_settled: bool = True  # Nothing was changed, so another round would find nothing to do.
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
        """A mutating webhook can undo a write, and then to repeat it would get no further."""
        if dig(before, "metadata", "resourceVersion") != dig(after, "metadata", "resourceVersion"):
            self.is_settled = False


class Addon(Protocol):
    """One add-on in one test. The test's `Addons` holds it, and never calls it from two threads at once."""

    stand_in: str  # what it is, in the words of a result
    watched: tuple[Resource, ...]  # A change to an object of these kinds starts a round.

    def install(self) -> None:
        """Make what it brings, and return once that can be used."""

    def reconcile(self, this_round: Round) -> None:
        """Read the server, never a cache, and do what is due."""

    def await_effect(self) -> None:
        """Return once the control plane acts on all that it has written."""


@runtime_checkable
class MakesSecrets(Protocol):
    """An `Addon` that makes Secrets for objects of built-in kinds, which an installer may not yet have sent."""

    def forbids_stub(self, secret: Object, coming: list[Object], default_namespace: str) -> bool:
        """Whether this stub would take the place of its work, or hide a mistake in asking for it."""
