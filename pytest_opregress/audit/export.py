"""Writes shapes, and findings about behaviour, as scenario files, to be kept as regression tests."""

import copy
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.behaviour.fields import MARK
from pytest_opregress.audit.behaviour.placement import NODES
from pytest_opregress.audit.composition import Composed
from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.kube.objects import Object, maps, walk
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.redaction import commands, passwords
from pytest_opregress.redaction.passwords import names_a_password, names_a_secret
from pytest_opregress.redaction.redactor import HIDDEN, Redactor
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.images import ImageSpec
from pytest_opregress.scenario.scalars import folder_of


def shapes(chosen: Iterable[Composed], folder: Path) -> list[Path]:
    """Raises HarnessError, having written nothing, if that would change a file."""
    texts = {
        folder / f"{item.shape.name}.scenario.yaml": _text(item, item.keys, [*item.setup, *item.own_steps], folder)
        for item in chosen
    }
    return write(texts, folder)


def findings(composed: Composed, found: Iterable[Attributed], draft: ResultDraft, folder: Path) -> list[Path]:
    """Write each finding about behaviour as a scenario. A file that is there, and differs, keeps its name."""
    written = []
    for item in (item for item in found if item.scenario):
        title = draft.clean(f"{item.culprit.title}: {item.finding.brief}")
        keys = {key: value for key, value in composed.keys.items() if key not in ("name", "tags")}
        steps = [_shortened(step, draft) for step in item.scenario]
        if any(HIDDEN in json.dumps(step.get("expect")) for step in steps):
            draft.note(NoteKind.WARNING, f"no scenario was written for {title}, since it would have to hold a secret")
            continue
        if MARK not in json.dumps(steps):  # Nothing needs the pool, or the workers' labels.
            nodes = [{key: value for key, value in group.items() if key != "labels"} for group in NODES[:2]]
            keys["cluster"] = keys["cluster"] | {"nodes": nodes}
        text = _text(composed, keys | {"title": title, "description": draft.clean(item.finding.message)}, steps, folder)
        words = re.findall(r"[a-z0-9]+", f"{composed.shape.name} {draft.clean_workload(item.culprit.title)}".lower())
        names = (f"{'-'.join(words)[:100]}{f'-{number}' * (number > 1)}.scenario.yaml" for number in count(1))
        files = (folder / name for name in names)
        free = next(file for file in files if not file.exists() or file.read_bytes() == text.encode())
        written += write({free: text}, folder)
    return written


def _shortened(step: Object, draft: ResultDraft) -> Object:
    """An install keeps its leave to stub and skip only if it used it. Other steps may quote an operand's password."""
    if "install" not in step:
        step = copy.deepcopy(step)
        for action, key in (("patch", "merge"), ("expect", "matches")):
            if key in step.get(action, ()):
                step[action][key] = draft.redactor.value(step[action][key])
        for holder in walk([obj.get("spec") for obj in maps(step, "apply", "objects")]):
            # A part of a text is spared, since a short password may also be a word of an image's name.
            secrets = [key for key, text in holder.items() if isinstance(text, str) and _is_secret(text, draft)]
            holder.update(dict.fromkeys(secrets, HIDDEN))
        return step
    made_up = [note.text for note in draft.notes if note.kind in (NoteKind.STUBBED, NoteKind.SKIPPED)]
    is_whole = bool(draft.steps) and not draft.unserved and all(text.startswith("namespace/") for text in made_up)
    unused = ("missingCRDs", "missingSecrets", "missingVolumes", "unservedAPIs") if is_whole else ()
    return step | {"install": {key: value for key, value in step["install"].items() if key not in unused}}


def _is_secret(text: str, draft: ResultDraft) -> bool:
    return draft.redactor.text(text).strip() == HIDDEN or Redactor().text(text) != text


def write(texts: dict[Path, str], folder: Path, option: str = "--audit-export") -> list[Path]:
    """Raises HarnessError, having written nothing, if that would change a file."""
    try:
        for file, text in texts.items():
            if os.path.lexists(file) and not (file.is_file() and file.read_bytes() == text.encode()):
                raise HarnessError(f"{option}: {display_path(file)} is there already: name an empty folder")
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            file.write_bytes(text.encode())
    except OSError as error:
        raise HarnessError(f"{option}: cannot write in {folder}: {error.strerror}. Name a writable place") from None
    return list(texts)


def _text(composed: Composed, keys: Object, steps: list[Object], folder: Path) -> str:
    steps = list(map(portable, steps))
    if composed.shape.judges == "APIs":
        for step in steps:
            step.get("install", {}).pop("unservedAPIs", None)
    variant = composed.variant
    if images := images_block(variant.content.images, variant.file.parent, folder, variant.secrets):
        keys = keys | {"images": images}
    return dump(keys | {"steps": steps}, folder)


def portable(step: Object) -> Object:
    """A copy of the step for `dump`, with its paths marked as such and its objects' secrets left out."""
    step = copy.deepcopy(step)
    if source := step.get("install") or step.get("apply"):
        if "path" in source:
            source["path"] = Path(source["path"])
        if "values" in source:
            source["values"] = [item if isinstance(item, dict) else Path(item) for item in source["values"]]
        if "objects" in source and "repeat" not in source:  # Only the audit's own filler is repeated.
            source["objects"] = list(map(_without_content, source["objects"]))
    return step


def images_block(images: dict[str, ImageSpec], default_start: Path, folder: Path, known: Redactor) -> Object:
    """The block for a file in `folder`, without secrets. Its commands were written to run in `default_start`."""
    block = {name: spec.model_dump(by_alias=True, exclude_unset=True) for name, spec in images.items()}
    for name, image in block.items():
        start = folder_of(images[name].run, default_start)
        _hide_passwords(image.get("build"), names_a_secret)
        for key in {"run", "entrypoint"} & image.keys():
            secrets = list(commands.in_command(image[key], start))
            image[key] = [
                word if os.path.lexists(start / word) else known.text(_without(secrets, word)) for word in image[key]
            ]
        if "run" in image and start != folder:
            image["run"] = [_as_path_if_there(word, start) for word in image["run"]]
    return block


def dump(value: Any, folder: Path) -> str:
    """The value as YAML, for a scenario file in that folder."""
    written = _as_written(value, folder)
    is_flat = isinstance(written, dict) and not any(isinstance(item, dict | list) for item in written.values())
    style = False if is_flat else None  # YAML would put a top level that holds only scalars in braces.
    return yaml.safe_dump(written, sort_keys=False, allow_unicode=True, width=120, default_flow_style=style)


def _as_path_if_there(word: str, start: Path) -> str | Path:
    return start / word if word != sys.executable and os.path.lexists(start / word) else word


def _without_content(obj: Object) -> Object:
    """A Secret among a bundle's examples keeps its keys. The server wants JSON under a docker config's."""
    if obj["kind"] != "Secret":
        _hide_passwords(obj, names_a_password)
        return obj
    keys = [key for field in ("data", "stringData") for key in obj.pop(field, None) or ()]
    return obj | {"stringData": {key: "{}" if key.startswith(".docker") else HIDDEN for key in keys}}


def _hide_passwords(data: Any, is_secret: Callable[[str], bool]) -> None:
    """A password is hidden only in its own field, since the scenario may need another field with the same text."""
    for holder, place, password in list(passwords.places(data, is_secret)):
        if HIDDEN in (text := _without([password], str(holder[place]))):
            holder[place] = text


def _without(secrets: Iterable[str], text: str) -> str:
    redactor = Redactor()
    redactor.learn_values(secrets)
    return redactor.text(text, spares_names=False)


def _as_written(value: Any, folder: Path) -> Any:
    """Paths become relative to the file, and no text can be taken for a var."""
    if isinstance(value, dict):
        return {_as_written(key, folder): _as_written(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_written(item, folder) for item in value]
    if value == sys.executable:
        return "${python}"
    text = os.path.relpath(value, folder) if isinstance(value, Path) else value
    return text.replace("$", "$$") if isinstance(text, str) else text
