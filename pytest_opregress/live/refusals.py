"""Turns the server's refusals into findings. A webhook that never answers refuses, as it would for a user."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from pytest_opregress.checks.rejections import rejected, rejected_object
from pytest_opregress.kube.errors import Refused, WebhookUnavailable
from pytest_opregress.kube.objects import Object, title_of
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.view import blame_webhook
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding
from pytest_opregress.results.result import NoteKind
from pytest_opregress.verdict.policy import Goal

T = TypeVar("T")


def not_served(version: Version, obj: Object) -> str:
    return f"Kubernetes {version} does not serve {obj['apiVersion']} {obj['kind']}"


def is_the_refusal(wanted: str, message: str) -> bool:
    """A webhook that could not be reached has judged nothing, so words that would fit its denial too do not count."""
    unreached = re.search(r'failed calling webhook ("[^"]*")', message)
    return wanted in message and not (unreached and wanted in f"admission webhook {unreached[1]} denied the request")


def judge_refusals(
    context: StepContext, wanted: str | None, subject: str, refusals: Sequence[tuple[Object, str]], requests: int
) -> Iterator[Finding]:
    """`refusals` has the object and the server's message for each request that it refused."""
    others = [(obj, message) for obj, message in refusals if not (wanted and is_the_refusal(wanted, message))]
    if others:
        obj, message = others[0]
        yield rejected(f"{title_of(obj)} ({len(others)} of {requests} requests)", title_of(obj), message, obj)
    elif refusals:
        context.draft.note(NoteKind.INFO, f"the server refused {len(refusals)} of {requests} requests with {wanted!r}")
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


class WebhookNeverAnswered(Refused):
    """The step's time went by, and the server still could not call the webhook."""


def once_answered(context: StepContext, obj: Object, send: Callable[[], T], is_patient: bool = True) -> T:
    """Send again for as long as the webhook may yet come up, since its pod or its certificate may be on the way."""
    answers: list[T] = []
    failures: list[WebhookUnavailable] = []

    def check(_: object = None) -> list[Finding]:
        try:
            if not answers:
                answers.append(send())
        except WebhookUnavailable as error:
            failures.append(error)
            return [rejected_object(obj, blame_webhook(context.cluster, error))]
        return []

    if check() and is_patient:
        with suppress(ExpectationFailed):
            context.wait(Goal(f"a webhook to answer for {title_of(obj)}", check, context.timeout))
    if not answers:
        context.cluster.pods.require_images(context.view())
        raise WebhookNeverAnswered(title_of(obj), failures[-1].status, failures[-1].message, [])
    return answers[0]
