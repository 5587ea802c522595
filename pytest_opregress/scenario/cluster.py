"""The `cluster` block."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from pytest_opregress.errors import InputError
from pytest_opregress.kube.objects import Object
from pytest_opregress.programs.versions import OLDEST
from pytest_opregress.scenario import documents
from pytest_opregress.scenario.fields import (
    DnsLabel,
    Flag,
    LabelKey,
    Labels,
    Model,
    SelectorPairs,
    Taints,
    Text,
    VersionRange,
    Versions,
    matching,
    one_of,
    to_path,
    whole_number,
)
from pytest_opregress.scenario.scalars import unwrap

MOST_NODES = 5000
POD_SECURITY_SINCE = 25
DEFAULT_DOMAIN = "cluster.local"
ARCHITECTURES = ("amd64", "arm64", "arm", "386", "ppc64le", "s390x", "riscv64", "loong64", "mips64le")

Profile = Literal["kubernetes", "openshift", "openshift-4"]
AddonName = Literal["cert-manager", "storage", "network-storage", "mutating-policy"]
_SecurityLevel = Literal["privileged", "baseline", "restricted"]
Quantity = Annotated[
    Text,
    matching(r"[0-9]{1,19}(\.[0-9]{1,9})?([numkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?", "write it like 4, 500m or 16Gi"),
]

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_Domain = Annotated[
    Text, matching(rf"(?=.{{1,100}}$){_LABEL}(\.{_LABEL})*", "write it in lower case, like corp.example.test")
]
_Gate = Annotated[str, matching(r"[A-Z][A-Za-z0-9]*", "name a feature gate, like MutatingAdmissionPolicy")]
_Api = Annotated[
    Text,
    matching(r"[a-z][a-z0-9.]*/v[0-9]+((alpha|beta)[0-9]+)?", "write GROUP/VERSION, like storage.k8s.io/v1beta1"),
]


class NodeGroup(Model):
    name: DnsLabel
    """The nodes are named NAME-0, NAME-1 and so on."""
    role: Annotated[Literal["worker", "control-plane"], BeforeValidator(one_of("worker", "control-plane"))] = "worker"
    count: Annotated[int, whole_number(0, MOST_NODES)] = 1
    os: Annotated[Literal["linux", "windows"], BeforeValidator(one_of("linux", "windows"))] = "linux"
    arch: Annotated[str, BeforeValidator(one_of(*ARCHITECTURES))] | None = None
    """Default: amd64, or on kind the engine's own."""
    labels: Labels = Field(default_factory=dict)
    """Merged over the profile's; null removes one."""
    taints: Taints | None = None
    """key[=value]:Effect. They replace the profile's."""
    capacity: dict[LabelKey, Quantity] = Field(default_factory=dict)
    simulated: Flag = False
    """On kind, simulate these nodes, so that any step can remove them or give them a condition."""

    @model_validator(mode="after")
    def _name_leaves_room(self) -> Self:
        if len(f"{self.name}-{self.count}") > 63:
            raise ValueError("the name leaves no room for a node's number: shorten it")
        return self

    @property
    def node_names(self) -> list[str]:
        return [f"{self.name}-{number}" for number in range(self.count)]


class AdmissionConfig(Model):
    """A plugin's configuration: inline, a file's text, or neither."""

    inline: Object = Field(default_factory=dict)
    text: str = ""


def _admission_config(value: Any, info: ValidationInfo) -> AdmissionConfig:
    if value is None or isinstance(value, dict):
        return AdmissionConfig(inline=unwrap(value or {}))
    path = to_path(value, info)
    try:
        text = documents.read_text(path, documents.MANIFEST)
        documents.parse(text, path, documents.MANIFEST)
    except InputError as error:
        raise ValueError(str(error)) from None
    return AdmissionConfig(text=text)


def _default_groups() -> list[NodeGroup]:
    groups = [{"name": "control-plane", "role": "control-plane"}, {"name": "worker", "count": 2}]
    return [NodeGroup.model_validate(group) for group in groups]


class ClusterSpec(Model):
    profile: Annotated[Profile, BeforeValidator(one_of(*get_args(Profile)))] = "kubernetes"
    """The labels, taints and behaviour of that distribution."""
    kubernetes: Versions | None = None
    """The versions that the scenario needs, like "1.30" or ">=1.25,<1.33"."""
    nodes: list[NodeGroup] = Field(default_factory=_default_groups)
    default_node_selector: SelectorPairs = Field(default_factory=dict)
    """As OpenShift's Scheduler takes it, like node-role.kubernetes.io/worker="""
    pod_security: Annotated[_SecurityLevel, BeforeValidator(one_of(*get_args(_SecurityLevel)))] | None = None
    """The level enforced in namespaces that set none."""
    admission: dict[
        Annotated[str, matching(r"[A-Za-z][A-Za-z0-9]*", "name an admission plugin, like EventRateLimit")],
        Annotated[AdmissionConfig, PlainValidator(_admission_config, json_schema_input_type=Object | str | None)],
    ] = Field(default_factory=dict)
    """Plugin name to its configuration, inline or a file's path. Naming a plugin enables it."""
    addons: list[Annotated[AddonName, BeforeValidator(one_of(*get_args(AddonName)))]] = Field(default_factory=list)
    """What the cluster has installed, which the plugin simulates."""
    dns_domain: _Domain = DEFAULT_DOMAIN
    """The domain under which Services have their names."""
    feature_gates: dict[_Gate, Flag] = Field(default_factory=dict)
    """Kubernetes' feature gates, like {MutatingAdmissionPolicy: true}."""
    apis: list[_Api] = Field(default_factory=list)
    """The APIs to switch on, like admissionregistration.k8s.io/v1beta1."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = [group.name for group in self.nodes]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"two node groups are named {twice!r}: rename one, or use count")
        total = sum(group.count for group in self.nodes)
        if not 0 < total <= MOST_NODES:
            raise ValueError(f"has {total:,} nodes: use from 1 to the limit of {MOST_NODES:,}")
        for key, value, plugin in (
            ("defaultNodeSelector", self.default_node_selector, "PodNodeSelector"),
            ("podSecurity", self.pod_security, "PodSecurity"),
        ):
            if value and plugin in self.admission:
                raise ValueError(f"{key} and admission.{plugin} configure the same plugin: keep one")
        if {"storage", "network-storage"} <= set(self.addons):
            raise ValueError("the add-ons storage and network-storage both make the default StorageClass: keep one")
        if not self.versions.minors:
            raise ValueError(f"podSecurity needs Kubernetes 1.{POD_SECURITY_SINCE} or later: widen `kubernetes`")
        return self

    @cached_property
    def versions(self) -> VersionRange:
        asked = self.kubernetes or VersionRange.parse(f">=1.{OLDEST}")
        if not self.pod_security:
            return asked
        text = (f"{asked.text}," if self.kubernetes else "") + f">=1.{POD_SECURITY_SINCE} (for podSecurity)"
        return VersionRange(text, (*asked.clauses, (">=", POD_SECURITY_SINCE)))
