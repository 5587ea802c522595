"""A bundle's content: its ClusterServiceVersion (CSV), the objects that it ships, and its metadata."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_opregress.install.manifests import selector_faults
from pytest_opregress.kube.objects import Addition, Object, annotations_of, dig, entries, maps, name_of
from pytest_opregress.kube.resources import SERVICE_VERSIONS
from pytest_opregress.scenario import documents
from pytest_opregress.scenario.documents import MANIFEST, refuse

CRD = "CustomResourceDefinition"
_SUGGESTED = "operatorframework.io/suggested-namespace"
_PACKAGE = "operators.operatorframework.io.bundle.package.v1"


@dataclass(frozen=True)
class Bundle:
    """One bundle as it was read. Its users copy what they change."""

    path: Path
    csv: Object
    shipped: list[Object]

    @classmethod
    def of(cls, objects: list[Object], path: Path) -> "Bundle":
        """Raises InputError."""
        csv, *others = filter(SERVICE_VERSIONS.is_kind_of, objects)
        if others:
            refuse(path, None, f"holds {len(others) + 1} ClusterServiceVersions: name the folder of one bundle")
        bundle = cls(path, csv, [obj for obj in objects if obj is not csv])
        if not bundle.deployments:
            refuse(path, None, "the ClusterServiceVersion has no spec.install.spec.deployments: add one")
        return bundle

    @property
    def name(self) -> str:
        return name_of(self.csv)

    @property
    def deployments(self) -> list[Object]:
        return self.strategy("deployments")

    @property
    def webhooks(self) -> list[Object]:
        return maps(self.csv, "spec", "webhookdefinitions")

    @property
    def conversions(self) -> dict[str, Object]:
        """Each CRD's conversion webhook."""
        hooks = [hook for hook in self.webhooks if hook.get("type") == "ConversionWebhook"]
        return {name: hook for hook in hooks for name in entries(hook, "conversionCRDs")}

    @property
    def modes(self) -> set[str]:
        return {str(mode.get("type")) for mode in maps(self.csv, "spec", "installModes") if mode.get("supported")}

    @property
    def owned_crd_names(self) -> set[str]:
        return {str(crd.get("name")) for crd in self.crds("owned")}

    @property
    def crd_files(self) -> list[Object]:
        return [obj for obj in self.shipped if obj["kind"] == CRD]

    def strategy(self, field: str) -> list[Object]:
        return maps(self.csv, "spec", "install", "spec", field)

    def crds(self, relation: str) -> list[Object]:
        return maps(self.csv, "spec", "customresourcedefinitions", relation)

    def api_services(self, relation: str) -> list[Object]:
        return maps(self.csv, "spec", "apiservicedefinitions", relation)

    def served_by(self, deployment: object) -> list[Object]:
        """The APIServices and webhooks for which this Deployment needs a certificate."""
        return [item for item in self.api_services("owned") + self.webhooks if item.get("deploymentName") == deployment]

    def package(self) -> str:
        """Raises InputError."""
        stated = dig(self._metadata("annotations.yaml"), "annotations", _PACKAGE)
        return str(stated or re.sub(r"(\.v?\d+(\.\d.*)?|-v?\d+\.\d+\.\d.*)$", "", self.name))

    def dependencies(self) -> list[Object]:
        """Raises InputError."""
        return maps(self._metadata("dependencies.yaml"), "dependencies")

    def namespace(self, asked: str | None, default: str) -> Object:
        """Raises InputError. The template counts only for the namespace that it names."""
        annotations = annotations_of(self.csv)
        template: Object = {}
        if text := annotations.get(f"{_SUGGESTED}-template"):
            try:
                template = dict(json.loads(text))
            except (ValueError, TypeError) as error:
                refuse(self.path, None, f"the annotation {_SUGGESTED}-template must be a Namespace in JSON: {error}")
            for fault in selector_faults(template):
                refuse(self.path, None, f"{_SUGGESTED}-template: {fault}")
        name = asked or name_of(template) or annotations.get(_SUGGESTED) or default
        metadata = template["metadata"] if name == name_of(template) else {"name": name}
        return Addition(apiVersion="v1", kind="Namespace", metadata=metadata)

    def _metadata(self, name: str) -> Any:
        file = self.path.parent / "metadata" / name
        if self.path.name != "manifests" or not file.is_file():
            return None
        found = documents.parse(documents.read_text(file, MANIFEST), file, MANIFEST)
        return found[0].value if found else None
