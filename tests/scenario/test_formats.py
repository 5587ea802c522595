"""What users have stored stays readable, and the published schema describes it."""

import json

import jsonschema
import pytest
import yaml
from project import REPOSITORY

from pytest_opregress.install.validation import load_checked
from pytest_opregress.scenario import catalog, loader, schema

SCHEMA = REPOSITORY / "docs" / "scenario.schema.json"
EVERY_KEY = REPOSITORY / "tests" / "stored" / "format-1.yaml"
OURS = [
    file for name in ("scenarios", "examples", "pytest_opregress") for file in catalog.files_under(REPOSITORY / name)
]


def test_the_schema_has_not_drifted():
    assert json.loads(SCHEMA.read_text()) == json.loads(schema.generate()), "run `make schema`"


@pytest.mark.parametrize("file", [*OURS, EVERY_KEY], ids=loader.default_name)
def test_valid_files_fit_the_schema(file):
    assert loader.load(file)
    jsonschema.validate(yaml.safe_load(file.read_text()), json.loads(SCHEMA.read_text()))


@pytest.mark.parametrize("content", ["titel: a", "steps: [{expect: {pod: a}}]", "cluster: {profile: okd}"])
def test_the_schema_catches_typos(content):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(content), json.loads(SCHEMA.read_text()))


def test_every_key_of_format_1_loads():
    variants = load_checked(EVERY_KEY)
    assert [(variant.name, len(variant.content.steps)) for variant in variants] == [("a", 14), ("b", 13), ("c", 13)]
