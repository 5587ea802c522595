"""A test's timeline as text, and as one page. The page has no script, since Allure shows it in a frame."""

import html
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import pairwise

from pytest_opregress.live.timeline import NO_ONES, Move, Row, RowKind, Timeline
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.reports import matrix
from pytest_opregress.results.record import THE_TEST
from pytest_opregress.results.result import Result
from pytest_opregress.text import clip, one_line

MOST_LANES, MOST_PODS, MOST_EMPTY_NODES = 30, 100, 10
_MARKS_PER_LANE = 400  # Rows that would fall on one spot share a mark.
_ROWS_PER_SECTION = 200  # A browser lays out only the sections that are in view.
_STAGES = ("Pending", "Running", "Ready", "Succeeded", "Failed", "Terminating")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_NO_NODE = "(no node)"
Numbered = tuple[int, Row]


def timeline_files(timeline: Timeline, result: Result, redactor: Redactor) -> dict[str, str]:
    rows = timeline.rows(redactor)
    seconds = max([timeline.end - timeline.start, *(row.seconds for row in rows[-1:])])
    rows.append(Row(seconds, THE_TEST, RowKind.STEP, f"the verdict: {matrix.cell(result)}", result.verdict.has_failed))
    hidden = redactor.each([*timeline.nodes, *timeline.nodes.values()])
    nodes = {one_line(hidden[name]): one_line(hidden[text]) for name, text in timeline.nodes.items()}
    return {"timeline.txt": "\n".join(map(str, rows)), "timeline.html": "\n".join(_Page(rows, nodes).parts(result))}


def _tag(name: str, text: str = "", **attributes: str) -> str:
    """All text from a test or a cluster enters the page through this function."""
    pairs = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    return f"<{name}{pairs}>{html.escape(text)}</{name}>"


def _classes(row: Row) -> str:
    return f"{row.kind} trouble" if row.is_trouble else row.kind


class _Page:
    def __init__(self, rows: Sequence[Row], nodes: Mapping[str, str]) -> None:
        self._rows, self._nodes = list(enumerate(rows)), nodes
        self._seconds = max(rows[-1].seconds, 0.01)

    def parts(self, result: Result) -> Iterator[str]:
        name = one_line(" ".join([result.scenario, result.variant]))
        yield '<!DOCTYPE html><html lang="en"><meta charset="utf-8">'
        yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        yield _tag("title", f"Timeline of {name}")
        yield f"<style>{files(__package__).joinpath('timeline.css').read_text(encoding='utf-8')}</style>"
        verdict = _tag("span", matrix.cell(result), class_=f"verdict {result.verdict.outcome}")
        where = _tag("small", f"Kubernetes {result.version} on {result.backend}")
        yield f"<h1>{verdict} {_tag('span', name)} {where}</h1>"
        if result.explanation:
            yield _tag("pre", result.explanation)
        yield "<h2>Who did what <small>A mark leads to its row.</small></h2>"
        yield from self._actors()
        yield f"<h2>Pods on nodes {' '.join(_tag('span', stage, class_=f'key {stage}') for stage in _STAGES)}</h2>"
        yield from self._pods_on_nodes()
        yield f"<h2>In order <small>{len(self._rows):,} rows</small></h2>"
        yield from self._list()
        yield "</html>"

    def _actors(self) -> Iterator[str]:
        steps = [item for item in self._rows if item[1].kind is RowKind.STEP]
        bars = [self._bar(step, after.seconds, "step", step[1].text) for step, (_, after) in pairwise(steps)]
        yield self._lane("", [self._axis()])
        yield self._lane("steps", ["".join(bars)])
        by_actor: dict[str, list[Numbered]] = defaultdict(list)
        for number, row in self._rows:
            if row.kind is not RowKind.STEP:
                by_actor[row.actor].append((number, row))
        actors = sorted(by_actor, key=lambda actor: (actor != THE_TEST, actor in NO_ONES))
        yield from (self._lane(actor, [self._marks(by_actor[actor])]) for actor in actors[:MOST_LANES])
        yield _left_out(len(actors) - MOST_LANES, "lanes")

    def _marks(self, rows: list[Numbered]) -> str:
        spots: dict[tuple[int, str], Numbered] = {}
        for number, row in rows:
            spots.setdefault((int(row.seconds / self._seconds * _MARKS_PER_LANE), _classes(row)), (number, row))
        return "".join(self._bar(item, item[1].seconds, classes) for (_, classes), item in spots.items())

    def _pods_on_nodes(self) -> Iterator[str]:
        """Each pod has a track under the node that it reached. Those that reached none come first."""
        pods: dict[str, list[tuple[Numbered, Move]]] = defaultdict(list)
        for number, row in self._rows:
            if row.move:
                pods[row.move.uid].append(((number, row), row.move))
        placed = [(max(move.node for _, move in moves), moves) for moves in pods.values()]
        tracks: dict[str, list[str]] = defaultdict(list)
        for node, moves in sorted(placed, key=lambda item: bool(item[0]))[:MOST_PODS]:
            ends = [*(row.seconds for (_, row), _ in moves[1:]), self._seconds]
            stays = [(item, end, move.stage) for (item, move), end in zip(moves, ends, strict=True)]
            bars = [self._bar(item, end, stage) for item, end, stage in stays if stage != "Gone"]
            tracks[node or _NO_NODE].append("".join(bars) + _tag("span", moves[0][1].name))
        empty = sorted(self._nodes.keys() - {node for node, _ in placed})
        for node in sorted([*tracks, *empty[:MOST_EMPTY_NODES]]):
            yield self._lane(self._nodes.get(node, node), tracks[node])
        yield _left_out(len(placed) - MOST_PODS, "pods") + _left_out(len(empty) - MOST_EMPTY_NODES, "empty nodes")

    def _list(self) -> Iterator[str]:
        for kind in RowKind:
            if kind is not RowKind.STEP:
                yield f'<input type="checkbox" id="{kind}" checked>{_tag("label", kind, for_=kind, class_=kind)}'
        yield '<input type="checkbox" id="only-trouble"><label for="only-trouble">only trouble</label><main>'
        for start in range(0, len(self._rows), _ROWS_PER_SECTION):
            yield "<section>"
            for number, row in self._rows[start : start + _ROWS_PER_SECTION]:
                cells = "".join(_tag("span", text) for text in (f"{row.seconds:.2f}s", row.actor, row.kind, row.text))
                yield f'<div id="row-{number}" class="row {_classes(row)}">{cells}</div>'
            yield "</section>"
        yield "</main>"

    def _axis(self) -> str:
        unit = 10 ** math.floor(math.log10(self._seconds / 10))
        step = next(unit * factor for factor in (1, 2, 5, 10) if self._seconds / (unit * factor) <= 12)
        times = [number * step for number in range(math.ceil(self._seconds * 0.97 / step))]
        return "".join(_tag("i", f"{time:g}s", style=f"left:{time / self._seconds:.2%}") for time in times)

    def _bar(self, item: Numbered, end: float, classes: str, label: str = "") -> str:
        number, row = item
        style = f"left:{row.seconds / self._seconds:.2%};width:{(end - row.seconds) / self._seconds:.2%}"
        title = f"{row.seconds:.2f}s {clip(row.text, 300)}"
        return _tag("a", label, href=f"#row-{number}", class_=classes, style=style, title=title)

    def _lane(self, name: str, tracks: list[str]) -> str:
        inner = "".join(f'<div class="track">{track}</div>' for track in tracks)
        return f'<div class="lane">{_tag("b", name)}<div>{inner}</div></div>'


def _left_out(count: int, what: str) -> str:
    return _tag("p", f"{count:,} more {what} are not drawn.") if count > 0 else ""
