"""One thing that the audit installs, and the steps that install it."""

from dataclasses import dataclass, replace
from pathlib import Path

from pytest_opregress.audit.namespaces import FALLBACK
from pytest_opregress.errors import HarnessError
from pytest_opregress.install.charts import Helm, copy_folder
from pytest_opregress.install.differences import too_big_for_kubectl, with_their_crds
from pytest_opregress.install.sources import Format, Source, Sources
from pytest_opregress.install.workspace import workspace
from pytest_opregress.kube.objects import Object, name_of, namespace_of, title_of
from pytest_opregress.programs.cache import Programs
from pytest_opregress.results.notes import Note, NoteKind
from pytest_opregress.runner.steps import install
from pytest_opregress.scenario.source_steps import Install

_PATIENCE = "120s"  # Megabytes of CRDs take a busy machine longer than a step's usual timeout.
_STUBS = dict.fromkeys(("missingCRDs", "missingSecrets", "missingNamespaces", "missingVolumes"), "stub")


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
        name = min(install.check(sources, step, FALLBACK), key=len)
        try:
            objects = sources.render(step, FALLBACK).objects
        except HarnessError:
            if source.kind is not Format.CHART:
                raise
            sources.check(step, FALLBACK)  # Some charts render only for a live cluster.
            objects = []
        release = cls(keys, source, objects, name)
        return replace(release, is_server_side=release.is_for_kubectl and bool(too_big_for_kubectl(objects)))

    @property
    def path(self) -> Path:
        return Path(self.keys["path"])

    @property
    def is_for_kubectl(self) -> bool:
        return self.source.kind is not Format.CHART and not self.source.is_bundle

    def built(self, programs: Programs) -> Source:
        """Its source, with a chart's dependencies in place."""
        if self.source.kind is Format.CHART:
            with Helm(programs).with_dependencies(self.source.path) as whole:
                if whole != self.source.path:
                    copy_folder(whole, kept := workspace().new_path("chart", ""))
                    return replace(self.source, path=kept)
        return self.source

    def steps(self) -> list[Object]:
        """What one run of kubectl would refuse for its order alone is done as a user would do it, in two."""
        whole: Object = {
            **self.keys,
            "release": self.name,
            "namespace": self.namespace,
            **_STUBS,
            "unservedAPIs": "skip",
        }
        whole |= {"serverSide": True} if self.is_server_side else {}
        late, early = self._late_namespaces(), self._early_objects()
        return [
            *([{"apply": {"objects": late}}] if late else []),
            *(
                [{"install": whole | {"skip": sorted({obj["kind"] for obj in early})}, "timeout": _PATIENCE}]
                if early
                else []
            ),
            {"install": whole, "timeout": _PATIENCE},
        ]

    def notes(self) -> list[Note]:
        too_big = too_big_for_kubectl(self.objects)[:1] if self.is_server_side else []
        texts = [f"{title_of(obj)} is too big for plain `kubectl apply`, so --server-side was used" for obj in too_big]
        texts += [f"{title_of(obj)} comes after objects in it, so it was made first" for obj in self._late_namespaces()]
        texts += [
            f"{title_of(obj)} comes with its CRD, so `kubectl apply` was run twice" for obj in self._early_objects()[:1]
        ]
        return [Note(NoteKind.INFO, text) for text in texts]

    def _early_objects(self) -> list[Object]:
        return with_their_crds(self.objects) if self.is_for_kubectl else []

    def _late_namespaces(self) -> list[Object]:
        used, late = set(), []
        for obj in self.objects if self.is_for_kubectl else ():
            used.add(namespace_of(obj))
            if obj["kind"] == "Namespace" and name_of(obj) in used and name_of(obj) != self.namespace:
                late.append(obj)
        return late
