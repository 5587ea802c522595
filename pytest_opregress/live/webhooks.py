"""Requests that a webhook must answer. One that never does refuses the request, as it would a user's."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pytest_opregress.checks.rejections import rejected_object
from pytest_opregress.kube.errors import Refused, WebhookUnavailable
from pytest_opregress.kube.objects import Object, title_of
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.view import blame_webhook
from pytest_opregress.results.findings import ExpectationFailed, Finding
from pytest_opregress.verdict.policy import Goal

T = TypeVar("T")


class WebhookNeverAnswered(Refused):
    """The step's time went by, and the server still could not call the webhook."""


def once_answered(context: StepContext, obj: Object, send: Callable[[], T], is_patient: bool = True) -> T:
    """Send again for as long as the webhook may yet come up, since its pod or its certificate may be on the way."""
    answers: list[T] = []
    failures: list[WebhookUnavailable] = []

    def check(_: object = None) -> list[Finding]:
        try:
            answers[:] = answers or [send()]
        except WebhookUnavailable as error:
            failures.append(error)
            return [rejected_object(obj, blame_webhook(context.lease, error))]
        return []

    if check() and is_patient:
        with suppress(ExpectationFailed):
            context.wait(Goal(f"a webhook to answer for {title_of(obj)}", check, context.timeout))
    if not answers:
        context.lease.pods.require_images(context.view())
        raise WebhookNeverAnswered(title_of(obj), failures[-1].status, failures[-1].message, [])
    return answers[0]
