"""The images that the audit runs, and what it knows of them."""

import sys
from collections.abc import Iterable
from pathlib import Path

from pytest_opregress.images.store import ImageStore
from pytest_opregress.kube.objects import Object, containers_of, pod_template
from pytest_opregress.scenario import documents, wording
from pytest_opregress.scenario.documents import SCENARIO, Document, refuse
from pytest_opregress.scenario.images import ImageSpec
from pytest_opregress.scenario.model import ScenarioFile
from pytest_opregress.scenario.variables import Substitution, TooLarge


def pulled_images(objects: Iterable[Object]) -> dict[str, ImageSpec]:
    """Those of the manifests' own containers. An operand with another image only appears to run."""
    named = [item.get("image") for pod in filter(None, map(pod_template, objects)) for item in containers_of(pod)]
    return {image: ImageSpec(pull=True) for image in named if isinstance(image, str) and image}


def read_images(file: Path) -> dict[str, ImageSpec]:
    """The file holds an `images` block, with or without that key. Raises InputError."""
    found = documents.parse(documents.read_text(file, SCENARIO), file, SCENARIO)
    if len(found) != 1 or not isinstance(found[0].value, dict) or not found[0].value.get("images", found[0].value):
        refuse(file, 1, "must hold one `images` block, like `controller: {files: {/manager: bin/manager}}`")
    (document,) = found
    if "images" not in document.value:
        lines = {("images", *location): line for location, line in document.lines.items()}
        document = Document({"images": document.value}, lines, document.problems)
    variables = Substitution({}, {"python": sys.executable}, {})
    try:
        block = variables.fill(document.value["images"], ("images",))
    except TooLarge as error:
        refuse(file, document.line_of(error.location), "is nested too deeply: flatten it")
    return wording.validated(ScenarioFile, {"images": block}, file, document, variables.problems).images


def is_built_for(spec: ImageSpec, image: str, platform: str, store: ImageStore) -> bool:
    """False also where it is not known."""
    if spec.is_real and "platforms" not in spec.model_fields_set:
        stored = store.open_archive(spec.archive) if spec.archive else store.pull(image)
        spec = spec.model_copy(update={"platforms": list(stored.platforms)})
    return "platforms" in spec.model_fields_set and spec.supports(*platform.split("/"))
