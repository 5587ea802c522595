"""What the Markdown report and the terminal say of given results."""

from types import SimpleNamespace

from pytest_opregress.plugin import terminal
from pytest_opregress.reports.files import markdown_report
from pytest_opregress.results.result import Note, NoteKind, Result
from pytest_opregress.scenario.model import Symptom, VariantSpec
from pytest_opregress.verdict import judgements

PROBES = Note(NoteKind.NOT_EXERCISED, "probes")


def result(name, **keys):
    header = {"test": name, "kind": "scenario", "scenario": name, "variant": "v", "version": "1.34", "backend": "b"}
    return Result(**{**header, "rerun": f"pytest --scenario {name}", "verdict": "verified", **keys})


def shown(results, verbosity=0):
    lines = []
    reporter = SimpleNamespace(
        verbosity=verbosity,
        config=SimpleNamespace(getoption=lambda name: None),
        line=lambda text, **markup: lines.append(text),
        write_sep=lambda *words: None,
    )
    terminal.show(reporter, [item.model_dump() for item in results])
    return "\n".join(lines)


def test_a_reproduction_in_markdown_can_be_attached_to_its_bug():
    about = {"title": "1. <b>Stuck</b>", "bugs": ["https://example.test/1", "BUG-[2]"], "explanation": "a\n\n# <i>"}
    unreal = {"simulated": ["nodes"], "stand_ins": ["op: *mine*"], "notes": [PROBES]}
    report = markdown_report([result("a", verdict="reproduced", **about, **unreal), result("b")])
    assert report.partition("### reproduced: a v 1.34\n\n")[2].strip().splitlines() == [
        "- title: 1. &lt;b&gt;Stuck&lt;/b&gt;",
        "- bug: <https://example.test/1>",
        r"- bug: BUG-\[2\]",
        "- backend: b",
        "- simulated: nodes",
        r"- stand-in: op: \*mine\*",
        "- not exercised: probes",
        "",
        "<pre>a&#10;&#10;# &lt;i&gt;&#10;&#10;rerun: pytest --scenario a</pre>",
    ]


def test_a_shared_note_stands_once():
    results = [result(f"t{number}", notes=[PROBES]) for number in range(9)] + [result("other")]
    assert "t0, t1, t2 and 6 more:\n  not exercised: probes" in shown(results)
    assert "t7, t8:\n  not exercised: probes" in shown(results, verbosity=1)
    assert shown(results).count("probes") == markdown_report(results).count("probes") == 1


def test_a_note_of_some_variants_is_not_said_of_the_others():
    idle = Note(NoteKind.NOT_EXERCISED, "the program")
    results = [result("a", variant=name, notes=[PROBES, idle]) for name in ("buggy", "older")]
    text = shown([*results, result("a", variant="fixed", notes=[PROBES])])
    assert text.endswith("\na:\n  not exercised: probes\na[buggy, older]:\n  not exercised: the program")


def test_many_notes_leave_the_terminal_brief_and_crowd_out_no_warning():
    warnings = [Note(NoteKind.WARNING, f"w{number}") for number in range(12)]
    own = [Note(NoteKind.NOT_EXERCISED, f"n{number}") for number in range(100)]
    results = [result(f"t{note.text}", kind="fixture", notes=[note, PROBES]) for note in own]
    results += [result("z", notes=[*own[:20], *warnings], known_issue="K")]
    text = shown(results)
    assert [note for note in (*warnings, PROBES, "known issue: K") if f"  {note}\n" not in text] == []
    assert len(text.splitlines()) < 60
    assert text.endswith("more notes; -v shows them")
    assert shown(results, verbosity=1).count("not exercised") == 101


def test_a_known_issue_with_a_symptom_that_passes_is_called_a_known_issue():
    variant = VariantSpec.model_construct(symptom=Symptom.model_validate({"cause": "Missing"}), known_issue="K")
    assert "despite the known issue K" in judgements.of_passed_steps(variant, "here").explanation
