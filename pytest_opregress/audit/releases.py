"""One thing that the audit installs: its namespace, and the steps that install it."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_opregress.install.charts import Helm, copy_folder
from pytest_opregress.install.git_refs import workspace
from pytest_opregress.install.installers import installer_of
from pytest_opregress.install.kubectl import too_big_for_kubectl
from pytest_opregress.install.manifests import strip_server_fields, with_their_crds
from pytest_opregress.install.sources import Format, Source, Sources
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    containers_of,
    dig,
    entries,
    maps,
    name_of,
    namespace_of,
    pod_template,
    title_of,
)
from pytest_opregress.kube.pod_rules import required_references
from pytest_opregress.kube.resources import SERVICE_VERSIONS
from pytest_opregress.programs.cache import Programs
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.source_steps import Install

_PATIENCE = "120s"  # Megabytes of CRDs take a busy machine longer than a step's usual timeout.
_STUBS = dict.fromkeys(("missingCRDs", "missingSecrets", "missingNamespaces", "missingVolumes"), "stub")
FALLBACK, FOR_SAMPLES = "operator", "samples"
_SDK_PLACEHOLDER = "placeholder"  # The Operator SDK gives every ClusterServiceVersion this namespace.


@dataclass(frozen=True)
class AuditedRelease:
    """The audit's `Subject` holds one for each path."""

    keys: Object  # `path`, and `ref` and `values` where there are any
    source: Source
    objects: list[Object]  # what it renders with no cluster
    name: str
    namespace: str = FALLBACK
    is_server_side: bool = False

    @classmethod
    def read(cls, keys: Object, sources: Sources) -> "AuditedRelease":
        """Raises HarnessError for what is wrong on any cluster."""
        step = Install.model_validate(keys)
        source = sources.open(step)
        installer = installer_of(source)
        name = min(installer.check(sources, step, source, FALLBACK), key=len)
        objects = installer.preview(sources, step, source, _namespace_of_bundle(source) or FALLBACK)
        for obj in objects:
            strip_server_fields(obj)
        release = cls(keys, source, objects, name)
        return replace(release, is_server_side=release.is_for_kubectl and bool(too_big_for_kubectl(objects)))

    @property
    def path(self) -> Path:
        return Path(self.keys["path"])

    @property
    def is_for_kubectl(self) -> bool:
        return self.source.kind is not Format.CHART and not self.source.may_be_a_bundle

    def built(self, programs: Programs) -> Source:
        """The release's source, with a chart's dependencies in place."""
        if self.source.kind is Format.CHART:
            with Helm(programs).with_dependencies(self.source.path) as whole:
                if whole != self.source.path:
                    copy_folder(whole, kept := workspace().new_path("chart", ""))
                    return replace(self.source, path=kept)
        return self.source

    def steps(self) -> list[Object]:
        """What one run of kubectl would refuse for its order alone is done as a user would do it, in two."""
        whole = self.keys | {"release": self.name, "namespace": self.namespace, **_STUBS, "unservedAPIs": "skip"}
        if self.is_server_side:
            whole["serverSide"] = True
        steps: list[Object] = []
        if late := self._late_namespaces():
            steps.append({"apply": {"objects": late}})
        if early := self._early_objects():
            steps.append({"install": whole | {"skip": sorted({obj["kind"] for obj in early})}, "timeout": _PATIENCE})
        return [*steps, {"install": whole, "timeout": _PATIENCE}]

    def notes(self) -> list[Note]:
        texts = []
        if self.is_server_side and (too_big := too_big_for_kubectl(self.objects)):
            texts.append(f"{title_of(too_big[0])} is too big for plain `kubectl apply`, so --server-side was used")
        texts += [f"{title_of(obj)} comes after objects in it, so it was made first" for obj in self._late_namespaces()]
        if early := self._early_objects():
            texts.append(f"{title_of(early[0])} comes with its CRD, so `kubectl apply` was run twice")
        return [Note(NoteKind.INFO, text) for text in texts]

    def _early_objects(self) -> list[Object]:
        return with_their_crds(self.objects) if self.is_for_kubectl else []

    def _late_namespaces(self) -> list[Object]:
        if not self.is_for_kubectl:
            return []
        used, late = set(), []
        for obj in self.objects:
            used.add(namespace_of(obj))
            if obj["kind"] == "Namespace" and name_of(obj) in used and name_of(obj) != self.namespace:
                late.append(obj)
        return late


def _namespace_of_bundle(source: Source) -> str | None:
    """The CSV's own namespace, or else that of its examples, if the operator cannot watch all namespaces."""
    for csv in filter(SERVICE_VERSIONS.is_kind_of, source.content.objects):
        named = [namespace_of(csv)] if namespace_of(csv) != _SDK_PLACEHOLDER else []
        if not can_watch_all(csv):
            with suppress(ValueError):  # Broken JSON is reported when the samples are read.
                examples = json.loads(annotations_of(csv).get("alm-examples") or "[]")
                named += [dig(example, "metadata", "namespace") for example in maps(examples)]
        return next(filter(is_a_namespace, named), None)
    return None


def can_watch_all(csv: Object) -> bool:
    modes = maps(csv, "spec", "installModes")
    return any(mode.get("type") == "AllNamespaces" and mode.get("supported") for mode in modes)


def namespace_for(objects: list[Object]) -> str | None:
    """The namespace that the surest kind of clue names most often. None if there is no clue."""
    for clues in _clues(objects):
        if counted := Counter(name for name in clues if is_a_namespace(name)):
            return counted.most_common(1)[0][0]
    return None


def watches_everywhere(objects: list[Object], groups: set[str]) -> bool:
    """Whether the operator may list these API groups in every namespace, and nothing tells it to watch only some."""
    bound = [dig(obj, "roleRef", "name") for obj in objects if obj["kind"] == "ClusterRoleBinding"]
    roles = [obj for obj in objects if obj["kind"] == "ClusterRole" and name_of(obj) in bound]
    rules = [rule for role in roles for rule in maps(role, "rules") if {"list", "*"} & set(entries(rule, "verbs"))]
    listed = {group for rule in rules for group in entries(rule, "apiGroups")}
    containers = [item for pod in filter(None, map(pod_template, objects)) for item in containers_of(pod)]
    settings = [
        str(item.get("name")) for c in containers for item in maps(c, "env") if item.get("value") or "valueFrom" in item
    ]
    settings += [word for container in containers for word in entries(container, "args")]
    is_confined = any(re.search(r"(?i)watch\w*.namespace|^--namespaces?\b", text) for text in settings)
    return ("*" in listed or groups <= listed) and not is_confined


def is_a_namespace(name: object) -> bool:
    """A placeholder such as ${NAMESPACE} is not a valid name."""
    return isinstance(name, str) and bool(re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name))


def _clues(objects: list[Object]) -> Iterator[list[str]]:
    templates = list(filter(None, map(pod_template, objects)))
    yield [namespace_of(obj) for obj in objects if pod_template(obj)]
    accounts = {str(dig(pod, "spec", "serviceAccountName") or dig(pod, "spec", "serviceAccount")) for pod in templates}
    needed = {(item.resource.kind, item.name) for pod in templates for item in required_references(pod)}
    needed |= {("ServiceAccount", name) for name in accounts}
    yield [namespace_of(obj) for obj in objects if (obj["kind"], name_of(obj)) in needed]
    yield [name_of(obj) for obj in objects if obj["kind"] == "Namespace"]
    services = {name_of(obj) for obj in objects if obj["kind"] == "Service"}
    called = [dig(hook, "clientConfig", "service") for obj in objects for hook in maps(obj, "webhooks")]
    called += [dig(obj, "spec", "service") for obj in objects if obj["kind"] == "APIService"]
    yield [dig(service, "namespace") for service in called if str(dig(service, "name")) in services]
    subjects = [item for obj in objects for item in maps(obj, "subjects") if item.get("kind") == "ServiceAccount"]
    yield [dig(subject, "namespace") for subject in subjects if str(subject.get("name")) in accounts]
