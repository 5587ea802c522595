"""The states that a cluster was in while the plugin was not looking."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from pytest_opregress.backends.interface import Lease
from pytest_opregress.checks.view import View
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.watch import Watch
from pytest_opregress.live.view import LiveView, PastView
from pytest_opregress.results.findings import Finding
from pytest_opregress.verdict.policy import Subject

MOST_REMEMBERED = 4

Check = Callable[[View], list[Finding]]


class History:
    """The API server keeps its recent states, so only their revisions are noted here. The `Waiter` holds it."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._before_changes: list[str] = []
        self._has_gaps = False
        self._between_looks: deque[str] = deque()

    def note_coming_change(self) -> None:
        if len(self._before_changes) < MOST_REMEMBERED:
            self._before_changes.append(self._lease.access.revision())
        else:
            self.note_unannounced_change()

    def note_unannounced_change(self) -> None:
        self._has_gaps = True

    def note_rest(self) -> None:
        """The operators have done all that they will about the changes so far."""
        self._before_changes, self._has_gaps = [], False

    def was_true(self, check: Check) -> bool:
        """Whether the check passed before a recent change. In doubt the answer is yes, which costs only time."""
        try:
            return self._has_gaps or any(not check(PastView(self._lease, item)) for item in self._before_changes)
        except HarnessError:  # The server may no longer have that state.
            return True

    @contextmanager
    def following(self, subject: Subject) -> Iterator[None]:
        """Note each revision at which one of these objects changes, for `lapse`."""

        def note(obj: Object, is_gone: bool) -> None:
            if revision := obj["metadata"].get("resourceVersion"):
                self._between_looks.append(revision)

        lease, since = self._lease, self._lease.access.revision()
        with ExitStack() as stack:
            stack.callback(self._between_looks.clear)
            if resource := LiveView(lease).resolve(subject.kind):
                for namespace in [subject.namespace] if subject.namespace else lease.access.scopes(resource):
                    watch = Watch(
                        lease.plane.client.api, resource, note, since=since, namespace=namespace, name=subject.name
                    )
                    stack.callback(watch.stop)
            yield

    def lapse(self, check: Check) -> list[Finding]:
        """What the check finds in the first state since the last look that fails it."""
        for _ in range(len(self._between_looks)):
            with suppress(HarnessError):
                if findings := check(PastView(self._lease, self._between_looks.popleft())):
                    return findings
        return []
