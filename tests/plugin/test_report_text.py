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
        r"- simulated: op: \*mine\*",
        "- not exercised: probes",
        "",
        "<pre>a&#10;&#10;# &lt;i&gt;&#10;&#10;rerun: pytest --scenario a</pre>",
    ]


def test_a_shared_note_stands_once():
    results = [result(f"t{number}", notes=[Note(NoteKind.WARNING, "probes")]) for number in range(9)] + [result("z")]
    assert "t0, t1, t2 and 6 more:\n  warning: probes" in shown(results)
    assert "t7, t8:\n  warning: probes" in shown(results, verbosity=1)
    assert shown(results).count("probes") == markdown_report(results).count("probes") == 1


def test_a_note_of_some_variants_is_not_said_of_the_others():
    idle = Note(NoteKind.NOT_EXERCISED, "the program")
    results = [result("a", variant=name, notes=[PROBES, idle]) for name in ("buggy", "older")]
    text = shown([*results, result("a", variant="fixed", notes=[PROBES])], verbosity=1)
    assert text.endswith("\na:\n  not exercised: probes\na[buggy, older]:\n  not exercised: the program")


def test_a_passing_run_shows_its_table_one_line_and_its_warnings():
    notes = [Note(kind, kind.name) for kind in NoteKind] + [Note(NoteKind.NOT_EXERCISED, "x", ("deployment/web",))]
    unreal = {"simulated": ["the kubelets", "a container"], "stand_ins": ["one", "two"], "notes": notes}
    results = [result("a", **unreal), result("b", verdict="reproduced", explanation="the whole story", **unreal)]
    assert shown(results).splitlines()[3:] == [
        "",
        "backend: b; not real: the kubelets, the containers of deployment/web, 2 simulated products, 1 stub, "
        "1 skipped object (-v says more)",
        "a, b:",
        "  warning: WARNING",
        "  allowed: ALLOWED",
    ]
    verbose = shown(results, verbosity=1)
    assert [text for text in (*map(str, notes), "a container", "two", "the whole story") if text not in verbose] == []


def test_a_test_that_did_not_pass_shows_what_may_be_why():
    stub = Note(NoteKind.STUBBED, "secret/key")
    failed = result("a", verdict="regressed", notes=[stub, PROBES])
    text = shown([failed, result("b", verdict="skipped", explanation="needs 1.35"), result("c", notes=[stub])])
    assert text.endswith("\na:\n  stubbed secret/key\nb:\n  needs 1.35")


def test_a_known_issue_with_a_symptom_that_passes_is_called_a_known_issue():
    variant = VariantSpec.model_construct(symptom=Symptom.model_validate({"cause": "Missing"}), known_issue="K")
    assert "despite the known issue K" in judgements.of_passed_steps(variant, "here").explanation
