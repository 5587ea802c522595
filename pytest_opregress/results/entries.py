"""The things that can happen in a test. Each `time` is on the monotonic clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_opregress.kube.api import FIELD_MANAGER
from pytest_opregress.kube.objects import (
    ACCOUNT_PREFIX,
    Object,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    workload_title_of,
)
from pytest_opregress.kube.resources import Resource

WRITE_VERBS = ("create", "update", "patch", "delete", "deletecollection")
_REVIEW_GROUPS = ("authentication.k8s.io", "authorization.k8s.io")


@dataclass(frozen=True, slots=True)
class ObjectKey:
    """An object, at any version of its kind. With no name it stands for a collection."""

    group: str
    plural: str
    namespace: str
    name: str
    resource: Resource = field(compare=False)

    @classmethod
    def of(cls, resource: Resource, namespace: str, name: str) -> "ObjectKey":
        return cls(resource.group, resource.plural, namespace, name, resource)

    def is_of(self, resource: Resource) -> bool:
        return (self.group, self.plural) == (resource.group, resource.plural)

    @property
    def title(self) -> str:
        return f"{self.resource.kind.lower() or self.plural}/{self.name or '*'}"

    def __str__(self) -> str:
        return f"{self.title} in namespace {self.namespace}" if self.namespace else self.title


@dataclass(frozen=True, slots=True)
class PodKey:
    """What is remembered of a pod, which may have gone."""

    uid: str
    namespace: str
    name: str
    workload: str
    labels: Mapping[str, str] = field(compare=False)

    @classmethod
    def of(cls, pod: Object) -> "PodKey":
        return cls(uid_of(pod), namespace_of(pod), name_of(pod), workload_title_of(pod), labels_of(pod))


@dataclass(frozen=True, slots=True)
class Entry:
    time: float


@dataclass(frozen=True, slots=True)
class StepStart(Entry):
    title: str
    name: str | None


@dataclass(frozen=True, slots=True)
class Change(Entry):
    """The test begins or ends a change to the cluster."""


@dataclass(frozen=True, slots=True)
class Request(Entry):
    """A request of the test or of one of its pods, with the server's answer."""

    verb: str
    key: ObjectKey
    code: int = 200
    user: str = ""
    pod_uid: str = ""  # A token that is not bound to a pod does not tell it.
    agent: str = ""
    subresource: str = ""
    message: str = ""
    is_dry_run: bool = False
    is_rbac_denial: bool = False
    is_on_a_lock: bool = False

    @property
    def is_by_the_test(self) -> bool:
        return not self.user.startswith(ACCOUNT_PREFIX)

    @property
    def is_by_the_plugin(self) -> bool:
        return self.is_by_the_test and FIELD_MANAGER in self.agent

    @property
    def is_incidental(self) -> bool:
        """Whether it is an Event, a dry run, a review or a request for a token, none of which changes anything."""
        is_question = self.key.group in _REVIEW_GROUPS or self.subresource == "token"
        return self.is_dry_run or self.key.plural == "events" or is_question

    @property
    def is_write(self) -> bool:
        return self.verb in WRITE_VERBS and not self.is_incidental

    @property
    def is_accepted(self) -> bool:
        return self.code < 300

    @property
    def is_accepted_write(self) -> bool:
        return self.is_write and self.is_accepted

    @property
    def account(self) -> tuple[str, str]:
        """The namespace and name of the ServiceAccount that sent it."""
        namespace, _, name = self.user.removeprefix(ACCOUNT_PREFIX).partition(":")
        return namespace, name

    @property
    def action(self) -> str:
        """The verb and the resource, as in an RBAC rule."""
        resource = ".".join(filter(None, [self.key.plural, self.key.group]))
        return f"{self.verb} {resource}/{self.subresource}".removesuffix("/")

    def __str__(self) -> str:
        name = "" if self.key.plural == "events" else self.key.name  # Each Event has a new name.
        what = " ".join(filter(None, [self.action, name, self.key.namespace and f"in {self.key.namespace}"]))
        return f"{what}, as {self.user}: {self.code} {self.message}".strip()


@dataclass(frozen=True, slots=True)
class ObjectChange(Entry):
    """With no audit log, a look has found that an object was written since the look before."""

    key: ObjectKey
    manager: str


@dataclass(frozen=True, slots=True)
class PodChange(Entry):
    pod: PodKey
    stage: str  # its phase, or Ready, Terminating or Gone
    node: str


@dataclass(frozen=True, slots=True)
class Exit(Entry):
    """A container has exited although it was meant to stay."""

    pod: PodKey
    container: str
    code: int | None


@dataclass(frozen=True, slots=True)
class Output(Entry):
    """A piece of a container's log. It can end within a line."""

    pod: PodKey
    container: str
    text: str


@dataclass(frozen=True, slots=True)
class EventSeen(Entry):
    text: str


@dataclass(frozen=True, slots=True)
class Busy(Entry):
    """A program is at work in a way that no write shows."""

    reason: str
