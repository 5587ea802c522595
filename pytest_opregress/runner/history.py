"""The states that a cluster was in just before the test changed it."""

from collections.abc import Callable

from pytest_opregress.backends.interface import Lease
from pytest_opregress.checks.view import View
from pytest_opregress.errors import HarnessError
from pytest_opregress.results.findings import Finding
from pytest_opregress.runner.live_view import PastView

MOST_REMEMBERED = 4


class History:
    """Tells an expectation that a change made true from one that was true already. The `Waiter` holds it.

    The API server keeps its recent states, so only their revisions are noted here.
    """

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._revisions: list[str] = []
        self.has_unseen_changes = False  # The test has a way to change the cluster that the plugin cannot see.

    def note_coming_change(self) -> None:
        self._revisions.append(self._lease.access.revision())
        del self._revisions[1 : 1 - MOST_REMEMBERED]

    def note_rest(self) -> None:
        """The operators have done all that they will about the changes so far."""
        self._revisions.clear()

    def was_true(self, check: Callable[[View], list[Finding]]) -> bool:
        """Whether the check passed before a recent change. In doubt the answer is yes, which costs only time."""
        try:
            return self.has_unseen_changes or any(
                not check(PastView(self._lease, r)) for r in reversed(self._revisions)
            )
        except HarnessError:  # The server may no longer have that state.
            return True
