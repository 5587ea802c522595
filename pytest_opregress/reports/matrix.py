"""Results arranged as scenario by variant by version."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from pytest_opregress.results.result import Note, NoteKind, Result, Verdict

MOST_NAMES = 3
_ALWAYS_SHOWN = (NoteKind.WARNING, NoteKind.ALLOWED)
_MAY_EXPLAIN_A_FAILURE = (NoteKind.STUBBED, NoteKind.SKIPPED)


def in_report_order(results: Iterable[Result]) -> list[Result]:
    """Sort the results, so that a report is the same whichever worker finished first."""
    return sorted(results, key=attrgetter("kind", "scenario", "variant", "version", "test"))


def cell(result: Result) -> str:
    return _verdict(result) + (f" on try {len(result.earlier_tries) + 1}" if result.earlier_tries else "")


def _verdict(result: Result) -> str:
    if result.verdict is Verdict.SKIPPED and result.cause:
        return f"skipped ({'known issue' if result.known_issue else 'advisory'}: {result.cause})"
    return f"{result.verdict} ({result.cause})" if result.cause else str(result.verdict)


def grid(results: Sequence[Result]) -> list[list[str]]:
    """Return a heading, then a row for each variant, with a column for each version."""
    versions = sorted({result.version for result in results}, key=lambda text: list(map(int, text.split("."))))
    rows: list[dict[str, str]] = []
    for result in in_report_order(results):
        names = {"scenario": result.scenario, "variant": result.variant or "-"}
        # Two files can bear one name; neither verdict may hide the other.
        row = next((row for row in rows[-50:] if names.items() <= row.items() and result.version not in row), None)
        if row is None:
            row = names
            rows.append(row)
        row[result.version] = cell(result)
    columns = ["scenario", "variant", *versions]
    return [columns, *([row.get(column, "-") for column in columns] for row in rows)]


def provenance(results: Sequence[Result]) -> list[str]:
    """Return lines that say what the tests ran on, and what in them was simulated."""
    lines = _what_ran_where(results)
    simulated = [text for result in results for text in result.simulated]
    simulated += [text for result in in_report_order(results) for text in result.stand_ins]
    return [*lines, *(f"simulated: {text}" for text in dict.fromkeys(simulated))]


def brief_provenance(results: Sequence[Result]) -> list[str]:
    """As `provenance`, with one line for the backend and all that was not real."""
    every = dict.fromkeys(note for result in results for note in result.notes)
    idle = sorted({title for note in every for title in note.without_program})
    counts = {
        "simulated product": len({text for result in results for text in result.stand_ins}),
        "stub": sum(note.kind is NoteKind.STUBBED for note in every),
        "skipped object": sum(note.kind is NoteKind.SKIPPED for note in every),
    }
    parts = [
        few_names(list(dict.fromkeys(text for result in results for text in result.simulated[:1]))),
        idle and f"the containers of {idle[0] if len(idle) == 1 else f'{len(idle)} workloads'}",
        *(f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count),
    ]
    *lines, backend = _what_ran_where(results)
    if not_real := ", ".join(part for part in parts if part):
        backend += f"; not real: {not_real}"
    return [*lines, f"{backend} (-v says more)"]


def _what_ran_where(results: Sequence[Result]) -> list[str]:
    lines = list(dict.fromkeys(f"audited: {result.audited}" for result in results if result.audited))
    lines += dict.fromkeys(f"cluster: {result.cluster}" for result in results if result.cluster)
    return [*lines, f"backend: {', '.join(dict.fromkeys(result.backend for result in results))}"]


def notes(results: Sequence[Result], is_brief: bool = False) -> dict[tuple[str, ...], list[Note]]:
    """List each note once, under the names of the scenarios that have it. The most widely shared notes come first."""
    variants: dict[str, set[str]] = defaultdict(set)
    holders: dict[Note, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for result in in_report_order(results):
        name, variant = ("audit", "") if result.kind == "audit" else (result.scenario, result.variant)
        variants[name].add(variant)
        for note in _notes_of(result, is_brief):
            holders[note][name].add(variant)
    groups: dict[tuple[str, ...], list[Note]] = defaultdict(list)
    for note, held in holders.items():
        # What is true of the buggy variant alone must not seem to be said of the fixed one.
        names = {name: "" if some == variants[name] else f"[{', '.join(sorted(some))}]" for name, some in held.items()}
        groups[tuple(name + which for name, which in names.items())].append(note)
    return dict(sorted(groups.items(), key=lambda group: (-len(group[0]), group[0][0] not in variants)))


def _notes_of(result: Result, is_brief: bool) -> list[Note]:
    urgent = (*_ALWAYS_SHOWN, *(_MAY_EXPLAIN_A_FAILURE if result.verdict.has_failed else ()))
    found = [note for note in result.notes if note.kind in urgent or not is_brief]
    if result.verdict is Verdict.SKIPPED and not result.cause and result.kind != "audit":
        found.append(Note(NoteKind.INFO, result.explanation))
    if result.known_issue and not is_brief:
        found.append(Note(NoteKind.INFO, f"known issue: {result.known_issue}"))
    return found


def few_names(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMES
    return f"{', '.join(names[:MOST_NAMES])} and {more} more" if more > 1 else ", ".join(names)
