"""The steps that bring manifests, charts and bundles into the cluster, and the one that removes them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel

from pytest_opregress.errors import display_path
from pytest_opregress.kube.objects import Object, title_of
from pytest_opregress.scenario.fields import (
    ONE_OR_MORE,
    DnsLabel,
    FilePath,
    Flag,
    Json,
    Model,
    SoughtText,
    Text,
    as_text,
    listed,
    matching,
    one_of,
    to_path,
    whole_number,
)
from pytest_opregress.scenario.scalars import unwrap

MOST_REPEATS = 10_000

StubOrFail = Annotated[Literal["fail", "stub"], BeforeValidator(one_of("fail", "stub"))]
Skipped = Annotated[Text, matching(r"[A-Za-z][A-Za-z0-9]*(/[^/\s]+)?", "write Kind or Kind/name")]
KindName = Annotated[Text, matching(r"[A-Za-z][A-Za-z0-9]*(\.[a-z0-9-]+)*", "write Kind or Kind.group")]
_InstallMode = Literal["OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"]
InstallMode = Annotated[_InstallMode, BeforeValidator(one_of(*get_args(_InstallMode)))]
GitRef = Annotated[Text, matching(r"([^\s:\x00^-][^\s:\x00]*)?", "name a git tag, branch or commit, like v1.2.0")]
ChartAddress = Annotated[
    Text,
    matching(r"(oci|https?)://[^\s/]+/\S+", "write oci://HOST/CHART or https://HOST/CHART; for a folder, use `path`"),
]


def _values(value: Any, info: ValidationInfo) -> list[Object | Path]:
    given = [item for item in listed(value) if isinstance(item, dict) or as_text(item)]
    return [dict(unwrap(item)) if isinstance(item, dict) else to_path(item, info) for item in given]


class SourceStep(Model):
    """The keys that `apply` and `install` share."""

    path: FilePath | None = None
    """A YAML or JSON file, a folder of them, a kustomization, a Helm chart or an OLM bundle."""
    ref: GitRef = ""
    """Take `path` as it is at this git tag, branch or commit. Empty: the work tree."""
    namespace: DnsLabel | None = None
    """For objects that name none."""
    values: Annotated[
        list[Object | Path], PlainValidator(_values, json_schema_input_type=Object | str | list[Object | str])
    ] = Field(default_factory=list)
    """Helm: a nested map or a file, or a list of them in which the later ones win."""
    release: Text | None = None
    """The release name. Default: the chart's, the package's or the path's."""
    skip: Annotated[list[Skipped], ONE_OR_MORE] = Field(default_factory=list)
    missing_crds: StubOrFail = Field("fail", alias="missingCRDs")
    cluster_scoped: Annotated[list[KindName], ONE_OR_MORE] = Field(default_factory=list)
    """With `missingCRDs: stub`: the kinds whose stubs are cluster-scoped."""
    missing_secrets: StubOrFail = "fail"
    missing_namespaces: StubOrFail = "fail"
    missing_volumes: StubOrFail = "fail"
    unserved_apis: Annotated[Literal["fail", "skip"], BeforeValidator(one_of("fail", "skip"))] = Field(
        "fail", alias="unservedAPIs"
    )
    refused: SoughtText | None = None
    """Pass only if a request is refused with this text, and none for another reason."""

    @model_validator(mode="after")
    def _ref_has_a_path(self) -> Self:
        if self.ref and self.path is None:
            raise ValueError("`ref` goes only with `path`: remove it")
        return self

    @model_validator(mode="after")
    def _scopes_have_stubs(self) -> Self:
        if self.cluster_scoped and self.missing_crds != "stub":
            raise ValueError("`clusterScoped` goes only with `missingCRDs: stub`: add that, or remove it")
        return self

    def as_install(self) -> "Install":
        """`apply` of a chart or a bundle is an `install` with the same keys."""
        keys = {key: getattr(self, key) for key in SourceStep.model_fields}
        return self if isinstance(self, Install) else Install.model_construct(**keys)

    def skips(self, obj: Object) -> bool:
        return any(entry.lower() in (obj["kind"].lower(), title_of(obj).lower()) for entry in self.skip)

    def __str__(self) -> str:
        assert self.path
        shown = display_path(self.path)
        return (self.path.name if len(shown) > 60 else shown) + (f" at {self.ref}" if self.ref else "")


class Apply(SourceStep):
    objects: Annotated[list[Json], Field(min_length=1)] | None = None
    repeat: Annotated[int, whole_number(1, MOST_REPEATS)] | None = None
    """Send it this many times, with generateName."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.path is None) == (self.objects is None):
            raise ValueError("needs either `path` or `objects`: give exactly one")
        for key in ("values", "release") if self.objects else ():
            if getattr(self, key):
                raise ValueError(f"`{key}` goes only with `path`: remove it")
        if self.repeat and self.missing_volumes == "stub":
            raise ValueError(
                "`missingVolumes` reserves a volume by its claim's name, which `repeat` changes: remove one"
            )
        return self

    def __str__(self) -> str:
        kinds = dict.fromkeys(str(item.get("kind")) for item in self.objects or [])
        return super().__str__() if self.path else ", ".join(kinds)


class Install(SourceStep):
    chart: ChartAddress | None = None
    """In place of `path`: oci://REGISTRY/CHART, https://REPOSITORY/CHART, or the address of an archive."""
    version: Text = ""
    """With `chart`: its version, or a range. Default: the latest."""
    server_side: Flag = False
    """kubectl: apply with --server-side."""
    install_mode: InstallMode | None = None
    """OLM: the namespaces that the operator watches. Default: AllNamespaces if the bundle supports it."""
    target_namespaces: Annotated[list[DnsLabel], ONE_OR_MORE] = Field(default_factory=list)
    """OLM: what SingleNamespace or MultiNamespace watches. They are made if they are missing."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.path is None) == (self.chart is None):
            raise ValueError("needs either `path` or `chart`: give exactly one")
        if self.version and not self.chart:
            raise ValueError("`version` goes only with `chart`: for a git tag, write `ref`")
        for key in ("server_side", "install_mode", "target_namespaces") if self.chart else ():
            if getattr(self, key):
                raise ValueError(f"`{to_camel(key)}` does not go with a Helm chart: remove it")
        return self

    @property
    def shown_chart(self) -> str:
        """The address without its password."""
        scheme, _, rest = str(self.chart).partition("://")
        host, _, place = rest.partition("/")
        return f"{scheme}://{host.rpartition('@')[2]}/{place.partition('?')[0]}"

    def __str__(self) -> str:
        return super().__str__() if self.path else f"{self.shown_chart} {self.version}".strip()


class Uninstall(Model):
    release: Text
    namespace: DnsLabel | None = None
    """Needed only where two releases have that name."""

    def __str__(self) -> str:
        return self.release
