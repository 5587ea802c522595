"""A space that is none either changes nothing, or is an error with its file and line."""

import random

import pytest
from builders import thing
from charts import chart, write_objects

from pytest_opregress.errors import InputError
from pytest_opregress.install.validation import load_checked
from pytest_opregress.scenario import documents

CLEAN = """\
db:
  size: 3
  debug: false  # for now
  zones:
    - east
    - {name: west, spare: true}

  owner: "ann"
mode: fast
"""
INDENTED = "db:\n\xa0\xa0size: 3\n"


def parse(text):
    return [document.value for document in documents.parse(text, "file.yaml", documents.MANIFEST)]


@pytest.mark.parametrize("odd", ["\xa0", "\u202f", "\u2003", "\u3000"])
def test_any_spaces_of_a_line_replaced(odd):
    chance, lines = random.Random(odd), CLEAN.splitlines()
    for _ in range(300):
        number = chance.randrange(len(lines))
        changed = "".join(odd if old == " " and chance.random() < 0.5 else old for old in lines[number] or "  ")
        try:
            found = parse("\n".join([*lines[:number], changed, *lines[number + 1 :]]))
        except InputError as error:
            found = [(problem.line, problem.message.endswith("retype it")) for problem in error.problems]
        assert found in (parse(CLEAN), [(number + 1, True)]), repr(changed)


def test_within_text_it_is_kept():
    text = 'a: "\xa0x"\nb: 5\xa0km, see\xa0#3\nc: |\n  \xa0d: e\n# f:\xa0g\nh: Note:\xa0this\n'
    assert parse(text) == [{"a": "\xa0x", "b": "5\xa0km, see\xa0#3", "c": "\xa0d: e\n", "h": "Note:\xa0this"}]


@pytest.mark.parametrize(
    ("file", "step"),
    [
        ("mine.yaml", "install: {path: chart, values: mine.yaml}"),
        ("chart/values.yaml", "install: chart"),
        ("base/settings.yaml", "install: base/settings.yaml"),
        ("base/settings.yaml", "install: overlay"),
        ("scenario.yaml", "install: chart"),
    ],
)
def test_a_scenarios_files_are_checked_as_it_is_loaded(tmp_path, file, step):
    chart(tmp_path / "chart")
    write_objects(tmp_path / "base/settings.yaml", thing("ConfigMap", "settings"))
    write_objects(tmp_path / "base/kustomization.yaml", {"resources": ["settings.yaml"]})
    write_objects(tmp_path / "overlay/kustomization.yaml", {"resources": ["../base"]})
    scenario = write_objects(tmp_path / "scenario.yaml", f"steps:\n  - {step}\n")
    (faulty := tmp_path / file).touch()
    faulty.write_text(INDENTED + faulty.read_text().removeprefix("{}\n"))
    with pytest.raises(InputError, match=f"{file}:2: a no-break space.*retype it$"):
        load_checked(scenario)
