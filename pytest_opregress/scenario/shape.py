"""The `cluster` and `images` blocks."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from pytest_opregress.errors import InputError
from pytest_opregress.scenario import documents
from pytest_opregress.scenario.fields import (
    Command,
    DnsLabel,
    FilePath,
    LabelKey,
    Labels,
    Model,
    Object,
    SelectorPairs,
    Taints,
    Text,
    Versions,
    listed,
    matching,
    one_of,
    to_path,
    whole_number,
)
from pytest_opregress.scenario.quantities import VersionRange
from pytest_opregress.scenario.scalars import unwrap
from pytest_opregress.tools.versions import OLDEST

MOST_NODES = 5000
POD_SECURITY_SINCE = 25
ARCHITECTURES = ("amd64", "arm64", "arm", "386", "ppc64le", "s390x", "riscv64", "loong64", "mips64le")

Quantity = Annotated[
    Text,
    matching(r"[0-9]{1,19}(\.[0-9]{1,9})?([numkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?", "write it like 4, 500m or 16Gi"),
]
Platform = Annotated[
    Text,
    matching(rf"(linux|windows)(/({'|'.join(ARCHITECTURES)})(/v[0-9]+)?)?", "write OS or OS/ARCH, like linux/amd64"),
]
ImageName = Annotated[Text, matching(r"[^\s-]\S*", "write an image name, like example.com/operator:1.2")]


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

    @model_validator(mode="after")
    def _name_leaves_room(self) -> Self:
        if len(f"{self.name}-{self.count}") > 63:
            raise ValueError("the name leaves no room for a node's number: shorten it")
        return self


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
    profile: Annotated[Literal["kubernetes", "openshift"], BeforeValidator(one_of("kubernetes", "openshift"))] = (
        "kubernetes"
    )
    """The labels, taints and behaviour of that distribution."""
    kubernetes: Versions | None = None
    """The versions that the scenario needs, like "1.30" or ">=1.25,<1.33"."""
    nodes: list[NodeGroup] = Field(default_factory=_default_groups)
    default_node_selector: SelectorPairs = Field(default_factory=dict)
    """As OpenShift's Scheduler takes it, like node-role.kubernetes.io/worker="""
    pod_security: (
        Annotated[
            Literal["privileged", "baseline", "restricted"],
            BeforeValidator(one_of("privileged", "baseline", "restricted")),
        ]
        | None
    ) = None
    """The level enforced in namespaces that set none."""
    admission: dict[
        Annotated[str, matching(r"[A-Za-z][A-Za-z0-9]*", "name an admission plugin, like EventRateLimit")],
        Annotated[AdmissionConfig, PlainValidator(_admission_config, json_schema_input_type=Object | str | None)],
    ] = Field(default_factory=dict)
    """Plugin name to its configuration, inline or a file's path. Naming a plugin enables it."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = [group.name for group in self.nodes]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"two node groups are named {twice!r}: rename one, or use count")
        if not 0 < (total := sum(group.count for group in self.nodes)) <= MOST_NODES:
            raise ValueError(f"has {total:,} nodes: use from 1 to the limit of {MOST_NODES:,}")
        for key, value, plugin in (
            ("defaultNodeSelector", self.default_node_selector, "PodNodeSelector"),
            ("podSecurity", self.pod_security, "PodSecurity"),
        ):
            if value and plugin in self.admission:
                raise ValueError(f"{key} and admission.{plugin} configure the same plugin: keep one")
        if not self.versions.minors:
            raise ValueError(f"podSecurity needs Kubernetes 1.{POD_SECURITY_SINCE} or later: widen `kubernetes`")
        return self

    @cached_property
    def versions(self) -> VersionRange:
        asked = self.kubernetes or VersionRange.parse(f">=1.{OLDEST}")
        if not self.pod_security:
            return asked
        text = (f"{asked.text}," if self.kubernetes else "") + f">=1.{POD_SECURITY_SINCE} (for podSecurity)"
        return VersionRange(text, tuple(minor for minor in asked.minors if minor >= POD_SECURITY_SINCE))


class Build(Model):
    context: FilePath
    dockerfile: FilePath | None = None
    """Default: the context's Dockerfile."""
    args: dict[str, Text] = Field(default_factory=dict)


def _context_alone(value: Any) -> Any:
    return value if isinstance(value, dict) else {"context": value}


class ImageSpec(Model):
    use: ImageName | None = None
    """Put this image in its place in what `apply` installs."""
    platforms: Annotated[
        list[Platform], BeforeValidator(listed, json_schema_input_type=str | list[str]), Field(min_length=1)
    ] = Field(default_factory=lambda: ["linux"])
    """What the image is built for."""
    run: Command | None = None
    """Embedded backend: a command that stands for the container."""
    build: Annotated[Build, BeforeValidator(_context_alone, json_schema_input_type=str | Build)] | None = None
    """kind backend: a folder to build the image from."""
    stand_in: Text | None = None
    """Set where the image only imitates the real product, to say so in every result."""

    def supports(self, os: str, arch: str) -> bool:
        return any(re.fullmatch(rf"{re.escape(os)}(/{re.escape(arch)}(/.*)?)?", p) for p in self.platforms)


def empty_if_none(value: Any) -> Any:
    return {} if value is None else value


Images = dict[ImageName, Annotated[ImageSpec, BeforeValidator(empty_if_none, json_schema_input_type=ImageSpec | None)]]
