"""The steps of a scenario."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel

from pytest_opregress.errors import display_path
from pytest_opregress.scenario.fields import (
    Command,
    DnsLabel,
    Duration,
    FilePath,
    Flag,
    Json,
    Labels,
    Model,
    Nodes,
    Object,
    PodCount,
    Pods,
    Reference,
    SoughtText,
    Taints,
    Text,
    Texts,
    Timeout,
    as_text,
    listed,
    matching,
    one_of,
    to_path,
    whole_number,
)
from pytest_opregress.scenario.scalars import unwrap

MOST_REPEATS = 10_000
ACTIONS = ("apply", "patch", "delete", "nodes", "restart", "drain", "run", "expect")
SUBJECTS = {
    "pods": {"state", "count", "nodes", "pinned", "every_node", "only_if_on", "allow_empty"},
    "object": {"matches", "absent"},
    "event": {"absent"},
    "log": {"of", "absent"},
}

StubOrFail = Annotated[Literal["fail", "stub"], BeforeValidator(one_of("fail", "stub"))]
State = Annotated[
    Literal["Running", "Succeeded", "Scheduled"], BeforeValidator(one_of("Running", "Succeeded", "Scheduled"))
]
Skipped = Annotated[Text, matching(r"[A-Za-z][A-Za-z0-9]*(/[^/\s]+)?", "write Kind or Kind/name")]


def _values(value: Any, info: ValidationInfo) -> Object | Path | None:
    if isinstance(value, dict):
        return dict(unwrap(value))
    return to_path(value, info) if as_text(value) else None


class Apply(Model):
    path: FilePath | None = None
    """A YAML or JSON file, a folder of them, a kustomization, a Helm chart or an OLM bundle."""
    objects: Annotated[list[Json], Field(min_length=1)] | None = None
    namespace: DnsLabel | None = None
    """For objects that name none."""
    values: Annotated[Object | Path | None, PlainValidator(_values, json_schema_input_type=Object | str)] = None
    """Helm: a nested map or a file."""
    release: Text | None = None
    """Helm: the release name. Default: the chart's."""
    skip: Annotated[list[Skipped], BeforeValidator(listed, json_schema_input_type=str | list[str])] = Field(
        default_factory=list
    )
    missing_crds: StubOrFail = Field("fail", alias="missingCRDs")
    missing_secrets: StubOrFail = "fail"
    missing_namespaces: StubOrFail = "fail"
    missing_volumes: StubOrFail = "fail"
    unserved_apis: Annotated[Literal["fail", "skip"], BeforeValidator(one_of("fail", "skip"))] = Field(
        "fail", alias="unservedAPIs"
    )
    repeat: Annotated[int, whole_number(1, MOST_REPEATS)] | None = None
    """Send it this many times, with generateName."""
    refused: SoughtText | None = None
    """Pass only if the server refuses at least one request with this text."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.path is None) == (self.objects is None):
            raise ValueError("needs either `path` or `objects`: give exactly one")
        return self

    def __str__(self) -> str:
        if self.path:
            return self.path.name if len(shown := display_path(self.path)) > 60 else shown
        return ", ".join(dict.fromkeys(str(item.get("kind")) for item in self.objects or []))


class Patch(Model):
    object: Reference
    merge: Json
    """A JSON merge patch."""
    namespace: DnsLabel | None = None

    def __str__(self) -> str:
        return str(self.object)


class Delete(Model):
    object: Reference
    namespace: DnsLabel | None = None

    def __str__(self) -> str:
        return str(self.object)


class Restart(Model):
    object: Pods
    """A Deployment, DaemonSet or StatefulSet; KIND/* restarts every one that the scenario made."""
    namespace: DnsLabel | None = None
    allow_empty: Flag = False
    """Pass when KIND/* finds nothing."""

    @model_validator(mode="after")
    def _can_roll(self) -> Self:
        if self.object.kind not in ("Deployment", "DaemonSet", "StatefulSet"):
            raise ValueError(f"cannot restart {self.object}: name a deployment, daemonset or statefulset")
        if self.allow_empty and self.object.name:
            raise ValueError("`allowEmpty` goes only with KIND/*: remove it")
        return self

    def __str__(self) -> str:
        return str(self.object)


class ChangeNodes(Model):
    select: Nodes
    labels: Labels = Field(default_factory=dict)
    """Merged over the nodes' own; null removes one."""
    taints: Taints | None = None
    """They replace the nodes' own."""
    cordon: Flag | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.labels and self.taints is None and self.cordon is None:
            raise ValueError("changes nothing: add `labels`, `taints` or `cordon`")
        return self

    def __str__(self) -> str:
        return str(self.select)


class Expect(Model):
    pods: Pods | None = None
    """KIND/NAME, KIND/*, a label selector, or all. Every selected pod must comply."""
    state: Annotated[
        list[State], BeforeValidator(listed, json_schema_input_type=State | list[State]), Field(min_length=1)
    ] = Field(default_factory=lambda: listed("Running"))
    count: PodCount | None = None
    nodes: Nodes | None = None
    """The pods are on these nodes, and no other node would take them."""
    pinned: Flag = True
    """With false, `nodes` asks only where the pods are."""
    every_node: Nodes | None = None
    """Each of these nodes has one of the pods."""
    only_if_on: Nodes | None = None
    """Judge only the workloads that one of these nodes would take."""
    allow_empty: Flag = False
    """Pass when nothing is selected."""
    object: Reference | None = None
    matches: Json | None = None
    """Maps match as subsets, list items in any order; null means absent."""
    event: SoughtText | None = None
    log: SoughtText | None = None
    of: Pods | None = None
    absent: Flag = False
    namespace: DnsLabel | None = None
    holds: Duration = 0
    """It must also stay true this long."""

    @model_validator(mode="after")
    def _keys_belong_together(self) -> Self:
        given = self.model_fields_set
        subjects = [subject for subject in SUBJECTS if subject in given]
        if len(subjects) != 1:
            raise ValueError("needs exactly one of `pods`, `object`, `event` and `log`; use a step for each")
        if stray := given - SUBJECTS[subjects[0]] - {subjects[0], "namespace", "holds"}:
            hint = " (for no pods, write `count: 0`)" if "absent" in stray else ""
            raise ValueError(f"`{to_camel(min(stray))}` does not go with `{subjects[0]}`: remove it{hint}")
        if self.log and not self.of:
            raise ValueError("`log` needs `of`, like `of: deployment/my-operator`")
        if self.absent and self.matches is not None:
            raise ValueError("`matches` and `absent` contradict each other: keep one")
        if "pinned" in given and not self.nodes:
            raise ValueError("`pinned` needs `nodes`: add it")
        if self.count and self.count.is_zero and (stray := given & {"nodes", "every_node", "state"}):
            raise ValueError(f"`count: 0` asks for no pods at all, so `{to_camel(min(stray))}` cannot apply: remove it")
        if self.allow_empty and self.pods and self.pods.name:
            raise ValueError("`allowEmpty` does not go with KIND/NAME: remove it")
        return self

    @property
    def is_negative(self) -> bool:
        return self.absent or bool(self.count and self.count.is_zero)

    @property
    def can_be_true_too_early(self) -> bool:
        """Whether it could hold only because something has not been made yet."""
        if self.is_negative or not self.pods:
            return self.is_negative or _asks_for_absence(self.matches)
        return self.pods.name is None and not (self.pods.selector and (self.count or self.every_node))

    def __str__(self) -> str:
        if self.pods:
            parts = [f"pods {self.pods}", "none" if self.is_negative else " or ".join(self.state)]
            parts += [f"count {self.count}"] if self.count and not self.is_negative else []
            parts += [f"on {self.nodes}"] if self.nodes else []
            return ", ".join(parts + ([f"on every node of {self.every_node}"] if self.every_node else []))
        subject = self.object or (f"event {self.event!r}" if self.event else f"log {self.log!r} of {self.of}")
        return f"{'no ' if self.absent else ''}{subject}"


def _asks_for_absence(pattern: Any) -> bool:
    if isinstance(pattern, dict):
        return any(value is None or _asks_for_absence(value) for value in pattern.values())
    return isinstance(pattern, list) and any(map(_asks_for_absence, pattern))


def _short_for(key: str, model: type[Model]) -> BeforeValidator:
    return BeforeValidator(
        lambda value: value if isinstance(value, dict) else {key: value}, json_schema_input_type=str | model
    )


class Step(Model):
    name: Text | None = None
    timeout: Timeout | None = None
    only: Annotated[Texts, Field(min_length=1)] | None = None
    """The variants that perform this step."""
    apply: Annotated[Apply, _short_for("path", Apply)] | None = None
    patch: Patch | None = None
    delete: Annotated[Delete, _short_for("object", Delete)] | None = None
    """Delete, and wait until it is gone."""
    nodes: ChangeNodes | None = None
    restart: Annotated[Restart, _short_for("object", Restart)] | None = None
    """A rolling restart; waits until it is complete."""
    drain: Nodes | None = None
    """One node at a time: cordon, evict, uncordon."""
    run: Command | None = None
    """A command, with KUBECONFIG set. It must exit 0."""
    expect: Expect | None = None

    @model_validator(mode="after")
    def _has_one_action(self) -> Self:
        actions = [action for action in ACTIONS if action in self.model_fields_set]
        if not actions:
            raise ValueError(f"has no action: add one of {', '.join(ACTIONS)}")
        if len(actions) > 1:
            raise ValueError(f"has both `{actions[0]}` and `{actions[1]}`: start each step with its own `- `")
        return self

    @property
    def action(self) -> str:
        return next(action for action in ACTIONS if action in self.model_fields_set)

    @property
    def checks_something(self) -> bool:
        return bool(self.expect or self.restart or self.drain or self.run or (self.apply and self.apply.refused))

    def __str__(self) -> str:
        what = " ".join(self.run) if self.run else getattr(self, self.action)
        return (f"{self.name}: " if self.name else "") + f"{self.action} {what}"
