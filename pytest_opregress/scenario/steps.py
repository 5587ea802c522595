"""The steps of a scenario."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_camel

from pytest_opregress.kube.node_conditions import BETA_LABELS, CORDONED, DOWN, NEED_AN_ANSWER, conditions_named
from pytest_opregress.scenario.cluster import NodeGroup
from pytest_opregress.scenario.fields import (
    Cel,
    Command,
    DnsLabel,
    Duration,
    Flag,
    Json,
    Labels,
    LabelSelector,
    Model,
    Nodes,
    PodCount,
    Pods,
    Reference,
    ReferenceOrKind,
    SoughtText,
    Taints,
    Text,
    Texts,
    Timeout,
    listed,
    one_of,
    short_for,
    whole_number,
)
from pytest_opregress.scenario.source_steps import Apply, Install, SourceStep, Uninstall

SUBJECTS: dict[str, set[str]] = {
    "pods": {"state", "count", "nodes", "pinned", "every_node", "only_if_on", "allow_empty", "restarts", "cel"},
    "object": {"matches", "absent", "cel", "labels", "count"},
    "unchanged": {"since"},
    "event": {"absent", "since"},
    "log": {"of", "absent", "since"},
    "wiring": set(),
}

_State = Literal["Running", "Succeeded", "Scheduled"]
State = Annotated[_State, BeforeValidator(one_of(*get_args(_State)))]
_Part = Literal["all", "bindings", "services", "secrets", "webhooks"]
Part = Annotated[_Part, BeforeValidator(one_of(*get_args(_Part)))]


class Patch(Model):
    object: Reference
    merge: Json
    """A JSON merge patch."""
    namespace: DnsLabel | None = None
    refused: SoughtText | None = None
    """Pass only if the server refuses it with this text."""

    def __str__(self) -> str:
        return str(self.object)


class Delete(Model):
    object: Reference
    namespace: DnsLabel | None = None
    refused: SoughtText | None = None
    """Pass only if the server refuses it with this text."""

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


class Interrupt(Model):
    pods: Pods
    """The operator."""
    namespace: DnsLabel | None = None
    after_writes: Annotated[int, whole_number(1, 10_000)]
    """It is killed once it has made this many more writes."""

    def __str__(self) -> str:
        return f"{self.pods} after write {self.after_writes}"


class ChangeNodes(Model):
    add: NodeGroup | None = None
    """A group of nodes that join. It goes with no other key."""
    select: Nodes | None = None
    labels: Labels = Field(default_factory=dict)
    """Merged over the nodes' own; null removes one."""
    taints: Taints | None = None
    """They replace the nodes' own. One that stands for a condition sets that condition."""
    cordon: Flag | None = None
    ready: Flag | None = None
    """With false the nodes stop answering, and with true they return."""
    remove: Flag = False
    """The nodes leave the cluster."""

    @model_validator(mode="after")
    def _keys_belong_together(self) -> Self:
        given = self.model_fields_set
        if self.add:
            if stray := given - {"add"}:
                raise ValueError(
                    f"`{min(stray)}` does not go with `add`: describe the nodes in `add`, or use two steps"
                )
            if not self.add.count:
                raise ValueError("adds no node: give `count` a number from 1")
        elif not self.select:
            raise ValueError("the key 'select' is missing: add it, or `add` for nodes that join")
        elif self.remove:
            if stray := given - {"select", "remove"}:
                raise ValueError(f"`{min(stray)}` does not go with `remove`: drop it, or use two steps")
        elif not self.labels and self.taints is None and self.cordon is None and self.ready is None:
            raise ValueError("changes nothing: add `labels`, `taints`, `cordon`, `ready` or `remove: true`")
        return self

    @model_validator(mode="after")
    def _taints_agree(self) -> Self:
        for key, is_given, opposed in (
            ("ready: true", self.ready is True, DOWN),
            ("ready: false", self.ready is False, NEED_AN_ANSWER),
            ("cordon: false", self.cordon is False, {CORDONED}),
        ):
            if is_given and (found := conditions_named(self.taints or ()) & opposed):
                raise ValueError(f"`{key}` and the taint {min(found)} contradict each other: keep one")
        return self

    @property
    def disruption(self) -> str | None:
        """What the step does that a real kubelet would undo, worded to follow "a step" in a message."""
        if self.remove:
            return "removes nodes"
        if self.ready is False:
            return "makes nodes stop answering"
        if conditions := conditions_named(self.taints or ()) - {CORDONED}:
            return f"sets the condition of {min(conditions)}"
        return "changes an os or arch label" if self.labels.keys() & set(BETA_LABELS.values()) else None

    def __str__(self) -> str:
        if self.add:
            return f"add {self.add.name}"
        if self.remove:
            return f"{self.select}, removed"
        readiness = {True: ", ready", False: ", not answering", None: ""}[self.ready]
        return f"{self.select}{readiness}"


class Expect(Model):
    pods: Pods | None = None
    """KIND/NAME of a workload or custom resource, KIND/*, a label selector, or all. Every selected pod must comply."""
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
    restarts: PodCount | None = None
    """How often each container may have restarted, like "<=1". Default: never."""
    object: ReferenceOrKind | None = None
    """KIND/NAME, or KIND with `labels` or `count`. Every selected object must comply."""
    labels: LabelSelector | None = None
    matches: Json | None = None
    """Maps match as subsets, list items in any order; null means absent."""
    cel: Cel | None = None
    """A CEL expression over `self`, which is the object or each of the pods."""
    unchanged: Reference | None = None
    """Neither it nor anything that it owns was replaced or changed `since` that step, status aside."""
    event: SoughtText | None = None
    log: SoughtText | None = None
    of: Pods | None = None
    wiring: (
        Annotated[list[Part], BeforeValidator(listed, json_schema_input_type=Part | list[Part]), Field(min_length=1)]
        | None
    ) = None
    """The test's objects of these kinds refer to things that exist."""
    absent: Flag = False
    namespace: DnsLabel | None = None
    holds: Duration = 0
    """It must also stay true this long."""
    transient: Flag = False
    """It is about a passing state, and need not hold at rest."""
    since: Text | None = None
    """The name of an earlier step. Only the Events, log lines or changes from that step on count."""

    @model_validator(mode="after")
    def _keys_belong_together(self) -> Self:
        given = self.model_fields_set
        subjects = [subject for subject in SUBJECTS if subject in given]
        if len(subjects) != 1:
            choices = "`pods`, `object`, `unchanged`, `event`, `log` and `wiring`"
            raise ValueError(f"needs exactly one of {choices}; use a step for each")
        if stray := given - SUBJECTS[subjects[0]] - {subjects[0], "namespace", "holds", "transient"}:
            hint = " (for no pods, write `count: 0`)" if "absent" in stray else ""
            raise ValueError(f"`{to_camel(min(stray))}` does not go with `{subjects[0]}`: remove it{hint}")
        if self.log and not self.of:
            raise ValueError("`log` needs `of`, like `of: deployment/my-operator`")
        if self.unchanged and not self.since:
            raise ValueError("`unchanged` needs `since`: give an earlier step a `name`, and write that here")
        if self.object and self.object.name and (stray := given & {"labels", "count"}):
            raise ValueError(f"`{min(stray)}` goes only with a kind: write `object: {self.object.kind}`, or remove it")
        if self.object and not (self.object.name or self.labels or self.count):
            raise ValueError(f"'{self.object}' does not name an object: write KIND/NAME, or add `labels` or `count`")
        if self.absent and (stray := given & {"matches", "cel", "count"}):
            raise ValueError(f"`{min(stray)}` and `absent` contradict each other: keep one")
        if self.restarts and "Scheduled" in self.state:
            raise ValueError("`state: Scheduled` does not look at containers, so `restarts` cannot apply: remove it")
        if "pinned" in given and not self.nodes:
            raise ValueError("`pinned` needs `nodes`: add it")
        if self.is_negative and (stray := given & {"nodes", "every_node", "state", "restarts", "cel", "matches"}):
            raise ValueError(f"`count: 0` asks for none at all, so `{to_camel(min(stray))}` cannot apply: remove it")
        if self.allow_empty and self.pods and (self.pods.name or (self.pods.owner and not self.pods.selector)):
            raise ValueError("`allowEmpty` does not go with KIND/NAME: remove it")
        return self

    @property
    def is_negative(self) -> bool:
        return self.absent or bool(self.count and self.count.is_zero)

    @property
    def can_be_true_too_early(self) -> bool:
        """True if the expectation could hold only because something has not been made yet."""
        if self.is_negative or self.cel or self.wiring or _asks_for_absence(self.matches) or self.has_open_selection:
            return True
        if self.unchanged:
            return True
        # A named workload says itself how many pods it will have.
        if self.pods and self.count and self.count.has_upper_limit:
            return not self.pods.name or self.count.sign.startswith("<")
        return False

    @property
    def has_open_selection(self) -> bool:
        """True if the expectation takes whatever there is, so that each new pod or object may make it false."""
        if self.object:
            return not self.object.name
        return bool(self.pods and not self.pods.name and not (self.pods.selector and (self.count or self.every_node)))

    def __str__(self) -> str:
        if self.pods:
            parts = [f"pods {self.pods}", "none" if self.is_negative else " or ".join(self.state)]
            details = {
                "count": None if self.is_negative else self.count,
                "on": self.nodes,
                "on every node of": self.every_node,
                "restarts": self.restarts,
            }
            parts += [f"{label} {value}" for label, value in details.items() if value]
            return ", ".join(parts)
        if self.wiring:
            return f"wiring of {', '.join(self.wiring)}"
        if self.unchanged:
            return f"{self.unchanged} unchanged since {self.since!r}"
        subject = self.selected_objects or (f"event {self.event!r}" if self.event else f"log {self.log!r} of {self.of}")
        return f"{'no ' if self.absent else ''}{subject}" + (f", count {self.count}" if self.count else "")

    @property
    def selected_objects(self) -> str:
        return f"{self.object} with {self.labels}" if self.labels else str(self.object or "")


def _asks_for_absence(pattern: Any) -> bool:
    if isinstance(pattern, dict):
        return any(value in (None, []) or _asks_for_absence(value) for value in pattern.values())
    return isinstance(pattern, list) and any(map(_asks_for_absence, pattern))


class Step(Model):
    name: Text | None = None
    timeout: Timeout | None = None
    only: Annotated[Texts, Field(min_length=1)] | None = None
    """The variants that perform this step."""
    immediately: Flag = False
    """Do not wait for rest first. For a race that is meant."""
    apply: Annotated[Apply, short_for("path", Apply)] | None = None
    install: Annotated[Install, short_for("path", Install)] | None = None
    """As the user's installer does: Helm, kubectl, or OLM's rules. To install a release again upgrades it."""
    uninstall: Annotated[Uninstall, short_for("release", Uninstall)] | None = None
    """Remove a release in its installer's own way."""
    patch: Patch | None = None
    delete: Annotated[Delete, short_for("object", Delete)] | None = None
    """Delete, and wait until it is gone."""
    nodes: ChangeNodes | None = None
    restart: Annotated[Restart, short_for("object", Restart)] | None = None
    """A rolling restart; waits until it is complete."""
    interrupt: Interrupt | None = None
    """Kill an operator once, after some more writes. Embedded backend only."""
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
        if self.expect and self.immediately:
            raise ValueError(
                "`immediately` is for a step that changes the cluster: in `expect`, write `transient: true`"
            )
        return self

    @property
    def action(self) -> str:
        return next(action for action in ACTIONS if action in self.model_fields_set)

    @property
    def source(self) -> SourceStep | None:
        return self.apply or self.install

    @property
    def refused(self) -> str | None:
        return getattr(getattr(self, self.action), "refused", None)

    @property
    def checks_something(self) -> bool:
        return not (self.apply or self.patch or self.delete or self.nodes or self.interrupt) or bool(self.refused)

    def __str__(self) -> str:
        what = " ".join(self.run) if self.run else getattr(self, self.action)
        return (f"{self.name}: " if self.name else "") + f"{self.action} {what}"


ACTIONS = tuple(key for key in Step.model_fields if key not in ("name", "timeout", "only", "immediately"))
