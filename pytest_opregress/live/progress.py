"""What a long wait says while it lasts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from pytest_opregress.checks.history import custom_resources
from pytest_opregress.checks.view import View, logs_of
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object, dig, maps, title_of, workload_title_of
from pytest_opregress.kube.resources import is_built_in
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.findings import Finding
from pytest_opregress.text import clip, last_lines, one_line
from pytest_opregress.verdict.conduct import VARYING
from pytest_opregress.verdict.symptoms import warnings_in
from pytest_opregress.verdict.timing import Timing

LONGEST_REMARK, MOST_LOGS = 300, 3
_STATUS_FIELDS = ("phase", "state", "reason", "message", "error")


class WaitProgress:
    """The lines of one wait. Each has something that no earlier one had."""

    def __init__(
        self, show: Callable[[str], None], redactor: Redactor, timing: Timing, description: str, timeout: float
    ) -> None:
        self._redactor = redactor
        self._show, self._timing, self._description, self._timeout = show, timing, description, timeout
        self._due = timing.first_progress
        self._said: set[str] = set()
        self._has_begun = False

    def is_due(self, waited: float) -> bool:
        return waited >= self._due

    def tell(self, waited: float, view: View, findings: Sequence[Finding] = (), last_work: str = "") -> None:
        self._due = waited + self._timing.progress_every
        found = [*(f"{finding.subject}: {finding.message}" for finding in findings[:1]), last_work]
        with suppress(HarnessError):  # A line of progress must not change the verdict.
            found += _what_the_operator_says(view, findings, self._redactor)
        remarks = {VARYING.sub("", remark): remark for remark in found if remark}
        new = [clip(one_line(remark), LONGEST_REMARK) for key, remark in remarks.items() if key not in self._said]
        self._said |= remarks.keys()
        if new or not self._has_begun:
            limit = f"of {self._timeout:g}s" if waited <= self._timeout else f"(the timeout is {self._timeout:g}s)"
            self._show("; ".join([f"waiting {waited:.0f}s {limit} for {self._description}", *new]))
        self._has_begun = True


def _what_the_operator_says(view: View, findings: Sequence[Finding], redactor: Redactor) -> Iterator[str]:
    """The status of the custom resource at fault, or else of the one that the test wrote last, and each log's error."""
    at_fault = [obj for item in findings[:1] for obj in item.objects if not is_built_in(obj.get("apiVersion", "v1"))]
    for obj in (at_fault or custom_resources(view))[:1]:
        redactor.learn_secrets_in(obj)
        if status := ", ".join(_status_of(obj)):
            yield f"{title_of(obj)} has {status}"
    for pod, _, log in logs_of(view, view.running_programs()[:MOST_LOGS]):
        for line in warnings_in(last_lines(log, 200))[-1:]:
            yield f"{workload_title_of(pod)} logged: {line}"


def _status_of(obj: Object) -> Iterator[str]:
    for field in _STATUS_FIELDS:
        if value := dig(obj, "status", field):
            yield f"{field} {value}"
    for condition in maps(obj, "status", "conditions"):
        why = ": ".join(str(condition[key]) for key in ("reason", "message") if condition.get(key))
        yield f"{condition.get('type')}={condition.get('status')}" + (f" ({why})" if why else "")
