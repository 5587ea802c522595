"""Where the user's installer would not do what `apply` does."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from pytest_opregress.install.charts import HOOK
from pytest_opregress.kube.objects import Object, annotations_of, dig, title_of
from pytest_opregress.kube.resources import group_of
from pytest_opregress.results.result import Note, NoteKind

MOST_ANNOTATION_BYTES = 262_144
_ADDED_BY_KUBECTL = 150  # the annotation's name, and the namespace


def unlike_installer(what: str) -> Note:
    return Note(NoteKind.NOT_EXERCISED, f"{what}: use `install` in place of `apply`")


def unlike_helm(chart: Path, objects: list[Object]) -> Iterator[Note]:
    if hooks := [title_of(obj) for obj in objects if HOOK in annotations_of(obj)]:
        named = hooks[0] + (f" and {len(hooks) - 1} more" if hooks[1:] else "")
        yield unlike_installer(f"the order of Helm's hooks ({named}), and its waiting for them")
    templates = (file for file in chart.glob("**/templates/**/*") if file.is_file())
    if any(re.search(rb'\blookup\s+"', file.read_bytes()) for file in templates):
        yield unlike_installer("the chart's `lookup`, which found nothing")


def unlike_kubectl(objects: list[Object]) -> Iterator[Note]:
    for obj in with_their_crds(objects)[:1]:
        yield unlike_installer(f"kubectl's refusal of {title_of(obj)}, which comes together with its CRD")
    for obj in too_big_for_kubectl(objects):
        yield unlike_installer(f"kubectl's refusal of {title_of(obj)}, which is too big without --server-side")


def with_their_crds(objects: list[Object]) -> list[Object]:
    """Those whose kind is defined among the same objects."""
    definitions = [obj for obj in objects if obj["kind"] == "CustomResourceDefinition"]
    defined = [(dig(crd, "spec", "group"), dig(crd, "spec", "names", "kind")) for crd in definitions]
    return [obj for obj in objects if (group_of(obj["apiVersion"]), obj["kind"]) in defined]


def too_big_for_kubectl(objects: list[Object]) -> list[Object]:
    """Without --server-side, kubectl keeps a copy of each object in an annotation."""
    return [obj for obj in objects if _size_in_kubectls_json(obj) > MOST_ANNOTATION_BYTES]


def _size_in_kubectls_json(obj: Object) -> int:
    text = json.dumps(obj, separators=(",", ":"), ensure_ascii=False)
    escapes = 5 * sum(map(text.count, "<>&"))
    return len(text.encode(errors="replace")) + escapes + _ADDED_BY_KUBECTL
