"""The ways in which a request to the API server can fail."""

import json
import re

from pytest_opregress.errors import HarnessError

NOT_ALLOWED = "not allowed on this cluster: "  # Every `NotAllowed` starts so, in kubectl's and Helm's output too.
# A webhook or a policy chooses the status code of its denial, and writes the rest of the message.
_DENIAL = re.compile(
    r'admission webhook "[^"]*" denied the request'
    r"|.{0,600}? is forbidden: ValidatingAdmissionPolicy '[^']*' (with binding '[^']*' )?denied request"
)
# The refusals that come as 429 or 500. Each is matched from the start, since a fault's message may quote one.
_REFUSALS = (
    # An eviction is refused under a budget that has no room, and under two budgets.
    r"Cannot evict pod as it would violate the pod's disruption budget",
    r"This pod has more than one PodDisruptionBudget",
    # EventRateLimit lists its limits in brackets if several were reached.
    r"(Too many requests: )?\[?limit reached on type ",
    # PodTolerationRestriction, PodNodeSelector and ResourceQuota return some plain errors, which become 500.
    r"pod tolerations .*conflict with its ",
    r"json: cannot unmarshal .*\bToleration\b",
    r"\S+ annotations' node label selectors conflict",
    r"invalid selector: |invalid label (key|value)|\S*: Invalid value: ",
    r"insufficient quota to match these scopes|error matching scopes of quota ",
    # A mutating webhook answered with a patch that does not fit the object.
    r"(jsonpatch )?\w+ operation does not apply",
    r'admission webhook "[^"]*" attempted to modify the object',
    # A Service cannot have the address or the port that it needs.
    r"failed to allocate .*: (range is full|provided port is (already allocated|not in the valid range))",
    # A conversion webhook was reached, and said that it could not convert the object.
    r"conversion webhook for .* failed: (?!Post )",
    # The object cannot be stored as it is.
    r"resourceVersion should not be set on objects to be created",
    r"etcdserver: request is too large|rpc error: code = ResourceExhausted desc = trying to send message larger",
)
_REFUSAL = re.compile(rf"(Internal error occurred: )?({'|'.join(_REFUSALS)})")
_UNFIT = re.compile(
    r"(Internal error occurred: )?failed to (create typed (patch|live) object|create manager for existing fields"
    r"|convert (new|live) (typed )?object|convert to unversioned|merge config|prune fields|update ManagedFields)"
)
_PASSING_TROUBLE = re.compile(
    r"etcdserver|rpc error|context (deadline exceeded|canceled)|timed? ?out|connection (refused|reset|lost)"
    r"|broken pipe|\bEOF\b|storage is \(re\)initializing|try again|no space left",
    re.IGNORECASE,
)


class Unreachable(HarnessError):
    """No answer came."""

    def __init__(self, message: str, was_sent: bool) -> None:
        super().__init__(message)
        self.was_sent = was_sent


class ApiError(HarnessError):
    """The server answered with an error. Unless a caller takes it as a finding, it is harness trouble."""

    retry_after = 0  # the seconds that the server asked to be left alone for

    def __init__(self, request: str, status: int, message: str, details: list[str]) -> None:
        super().__init__(f"the API server answered {status} to {request}: {message}")
        self.status, self.message, self.details = status, message, details

    @property
    def is_denial(self) -> bool:
        """Whether an admission webhook or policy said no."""
        return bool(_DENIAL.match(self.message))


class Refused(ApiError):
    """The server judged the request and said no. Only these can become a finding."""


class Forbidden(Refused):
    """RBAC or an admission plugin refused the request."""


class NotFound(Refused):
    """The object, its namespace or its kind does not exist."""


class Conflict(Refused):
    """The object has changed since it was read."""


class AlreadyExists(Conflict):
    """An object of that name is there."""


class Unauthorized(ApiError):
    """The server does not accept the credentials."""


class NotAllowed(ApiError):
    """The user lacks a right, or the request would touch what is not the test's. That is never a finding."""

    def __init__(self, reason: str) -> None:
        HarnessError.__init__(self, NOT_ALLOWED + reason)
        self.status, self.message, self.details = 403, NOT_ALLOWED + reason, []


class WebhookUnavailable(ApiError):
    """The server could not get an answer from an admission webhook or a conversion webhook."""


class ServerError(ApiError):
    """The server was unable to judge the request, and may manage on another try."""


class UnknownServerError(ServerError):
    """A 500 that is known neither as a refusal nor as passing trouble. It will probably come again."""


class UnfitForServerSideApply(ApiError):
    """Server-side apply cannot fit the object, or the stored one, to its schema. Another verb may accept it."""


def from_response(request: str, status: int, body: bytes) -> ApiError:
    try:
        answer = json.loads(body)
        reason, message = answer.get("reason", ""), answer.get("message", "")
        details = [cause.get("message", "") for cause in answer.get("details", {}).get("causes", [])]
    except (ValueError, AttributeError):
        reason, message, details = "", body.decode(errors="replace").strip(), []
    if message.startswith(NOT_ALLOWED):
        return NotAllowed(message.removeprefix(NOT_ALLOWED))
    return _classify(status, reason, message)(request, status, message, details)


def require_allowed(output: str) -> None:
    """Raise NotAllowed if the output of a program that failed tells of one."""
    if NOT_ALLOWED in output:
        raise NotAllowed(output.partition(NOT_ALLOWED)[2].partition("\n")[0])


def is_unanswered_call(message: str) -> bool:
    """Whether the server says that it could not get an answer from a webhook."""
    return bool(re.search(r"failed calling webhook|conversion webhook for .* failed: Post ", message))


def _classify(status: int, reason: str, message: str) -> type[ApiError]:
    match status:
        case _ if _DENIAL.match(message):
            return Forbidden if status == 403 else Refused
        case 401:
            return Unauthorized
        case _ if "not yet ready to handle request" in message:
            return ServerError
        case 403:
            return Forbidden
        case 404:
            return NotFound
        case 409:
            return AlreadyExists if reason == "AlreadyExists" else Conflict
        case 400 | 405 | 413 | 415 | 422:
            return Refused
        case _ if is_unanswered_call(message):
            return WebhookUnavailable
        case 429 | 500 if _REFUSAL.match(message):
            return Refused
        case 500 if _UNFIT.match(message) and "conversion webhook for " not in message:
            return UnfitForServerSideApply
        case 500 if reason != "ServerTimeout" and not _PASSING_TROUBLE.search(message):
            return UnknownServerError
    return ServerError


def is_passing_trouble(report: str) -> bool:
    """Whether a retry may help. `report` is a client's output: it has no status code, and can quote a manifest."""
    return bool(
        re.search(
            r"etcdserver: (?!request is too large)|context (deadline exceeded|canceled)|i/o timeout"
            r"|connection (refused|reset by peer|lost)|TLS handshake timeout|unexpected EOF|no space left on device"
            r"|storage is \(re\)initializing|not yet ready to handle request|Timeout: request did not complete",
            report,
        )
    ) and not _DENIAL.search(report)
