"""Which files are scenarios. pytest asks this of every file in a project, so the first look imports nothing heavy."""

import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from pytest_opregress.errors import InputError, Problem

_SCENARIO_FILE = re.compile(r"(.+\.)?scenario\.ya?ml", re.IGNORECASE)
# Some editors silently add `.txt`. A suffix such as `.bak` or `.disabled` puts a file aside on purpose.
_COULD_HOLD_YAML = re.compile(r"[^.].*\.(ya?ml|yam|ymal|json|txt)\s*", re.IGNORECASE)


def is_scenario_file(file: Path) -> bool:
    return bool(_SCENARIO_FILE.fullmatch(file.name))


def is_misnamed_scenario(file: Path) -> bool:
    """True if the file holds a scenario's steps under a name that is near "scenario", but that no search finds."""
    if is_scenario_file(file) or not _COULD_HOLD_YAML.fullmatch(file.name):
        return False
    words = re.findall("[a-z]+", file.name.lower())
    return bool(get_close_matches("scenario", words, n=1, cutoff=0.8)) and _has_steps(file)


def misnaming(file: Path) -> Problem:
    remedy = "rename it to scenario.yaml or NAME.scenario.yaml, or to common.yaml if it is for `include`"
    return Problem(file, 1, f"holds a scenario, but is not named as one: {remedy}")


def _has_steps(file: Path) -> bool:
    """Other tools have `steps` too, and theirs often `run` something, so that alone does not count."""
    from pytest_opregress.scenario import documents

    with suppress(InputError):
        text = documents.read_text(file, documents.SCENARIO)
        if "steps" not in text:
            return False
        match documents.parse(text, file, documents.SCENARIO):
            case [documents.Document(value={"steps": list(steps)})]:
                from pytest_opregress.scenario.steps import ACTIONS

                actions = [step.keys() & ACTIONS if isinstance(step, dict) else set() for step in steps]
                return all(actions) and any(own != {"run"} for own in actions)
    return False
