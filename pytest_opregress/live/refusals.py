"""Turns the server's refusals into findings, and judges those that a step expects."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pytest_opregress.checks.rejections import rejected, rejected_object
from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.objects import Object, title_of
from pytest_opregress.live.context import StepContext
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import ExpectationFailed, Finding
from pytest_opregress.results.notes import NoteKind


@contextmanager
def refusal_as_finding(obj: Object) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise ExpectationFailed([rejected_object(obj, error.message)]) from None


def not_served(version: Version, obj: Object) -> str:
    """The audit finds the objects that were skipped by these words in their notes."""
    return f"Kubernetes {version} does not serve {obj['apiVersion']} {obj['kind']}"


def is_the_refusal(wanted: str, message: str) -> bool:
    """A webhook that could not be reached has judged nothing, so words that would fit its denial too do not count."""
    unreached = re.search(r'failed calling webhook ("[^"]*")', message)
    return wanted in message and not (unreached and wanted in f"admission webhook {unreached[1]} denied the request")


def judge_refusals(
    context: StepContext, wanted: str | None, subject: str, refusals: Sequence[tuple[Object, str]], requests: int
) -> Iterator[Finding]:
    """`refusals` has the object and the server's message for each request that it refused."""
    if wanted and (matching := sum(is_the_refusal(wanted, message) for _, message in refusals)):
        context.draft.note(NoteKind.INFO, f"the server refused {matching} of {requests} requests with {wanted!r}")
    elif refusals:
        obj, message = refusals[0]
        yield rejected(f"{title_of(obj)} ({len(refusals)} of {requests} requests)", title_of(obj), message, obj)
    elif wanted:
        expectation = f"expected a refusal with {wanted!r}"
        actual = f"all {requests} requests were accepted" if requests != 1 else "the request was accepted"
        yield Finding(Cause.MISMATCH, subject, f"{expectation}, actual: {actual}", expected=(expectation,))


def require_refusal(context: StepContext, wanted: str, obj: Object, send: Callable[[], object]) -> None:
    refusals = []
    try:
        send()
    except Refused as error:
        refusals.append((obj, error.message))
    if findings := list(judge_refusals(context, wanted, title_of(obj), refusals, 1)):
        raise ExpectationFailed(findings)
