"""What the timeline says of given entries."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pages import Page

from pytest_opregress.kube.resources import CONFIG_MAPS, LEASES
from pytest_opregress.live.timeline import MOST_LOG_LINES, EventSeen, FieldsChanged, Narrator, Timeline
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.reports.timeline import timeline_files
from pytest_opregress.results.record import (
    MOST_ENTRIES,
    ObjectChange,
    ObjectKey,
    Output,
    PodChange,
    PodKey,
    Record,
    Request,
    StepStart,
)
from pytest_opregress.results.result import Result

POD = PodKey("1", "n", "op-abcde", "deployment/op", {})
KEY = ObjectKey.of(CONFIG_MAPS, "n", "state")
ACCOUNT = "system:serviceaccount:n:op"
PRIVATE_KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBg\nkqhkiG9w0BAQEF\n-----END PRIVATE KEY-----\n"


def files_of(entries, nodes=None, redactor=None, text="t"):
    record = Record()
    for entry in entries:
        record.add(entry)
    header = {"test": "t", "kind": "scenario", "version": "1.34", "backend": "embedded", "rerun": ""}
    result = Result(**header, scenario=text, variant=text, explanation=text, verdict="regressed")
    timeline = Timeline(record, record.entries(), record.dropped, 0, 10, nodes or {})
    return timeline_files(timeline, result, redactor or Redactor())


def everywhere(text):
    pod = PodKey("1", text, text, text, {})
    entries = [
        StepStart(0, text, None),
        PodChange(1, pod, "Ready", text),
        Request(2, "patch", ObjectKey.of(CONFIG_MAPS, text, text), 403, text, message=text),
        FieldsChanged(2, KEY, text),
        ObjectChange(3, KEY, text),
        EventSeen(4, text),
        Output(5, pod, text, text),
    ]
    return files_of(entries, {text: text, f"{text}2": text}, text=text)


@pytest.mark.parametrize(
    "text",
    ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "' onclick='x", "</title></style></pre>&amp;"],
)
def test_markup_stays_text_wherever_it_comes_from(text):
    page, plain = Page(everywhere(text)["timeline.html"]), Page(everywhere("plain")["timeline.html"])
    assert page.tags == plain.tags
    assert [name for name, _ in page.attributes] == [name for name, _ in plain.attributes]
    assert page.text.count(text) == plain.text.count("plain") > 15


def test_the_page_needs_nothing_else_and_each_mark_leads_to_a_row():
    source = everywhere("https://example.test/a.js")["timeline.html"]
    page = Page(source)
    assert page.tags.isdisjoint({"script", "link", "img", "iframe"})
    assert "url(" not in source
    assert page.values("href")
    assert set(page.values("href")) <= {f"#{name}" for name in page.values("id")}


def test_no_text_drives_the_terminal_or_fakes_a_row():
    text = everywhere("a\x1b[2J\r\u202e\n   9.99s   step    forged")["timeline.txt"]
    assert not {"\x1b", "\r", "\u202e"} & set(text)
    assert "\n   9.99s" not in text


def test_a_long_test_keeps_its_end_and_says_what_is_left_out():
    writes = [FieldsChanged(number / 10**4, KEY, f"n={number};") for number in range(MOST_ENTRIES + 5)]
    log = Output(1, POD, "main", "".join(f"line {number};\n" for number in range(MOST_LOG_LINES + 3)))
    files = files_of([*writes, log])
    for text in files.values():
        assert "the first 5 entries are left out" in text
        assert "[3 lines of this log are left out]" in text
        assert [part in text for part in ("n=4;", "n=5;", "line 2;", "line 3;")] == [False, True, False, True]
    assert len(Page(files["timeline.html"]).values("href")) < 200


def test_a_refused_lock_is_told_and_ordinary_answers_to_reads_are_not():
    lease = ObjectKey.of(LEASES, "n", "leader")
    entries = [
        Request(1, "get", lease, 403, ACCOUNT, message="forbidden", is_on_a_lock=True),
        Request(2, "update", lease, 200, ACCOUNT, is_on_a_lock=True),
        Request(3, "get", KEY, 404, ACCOUNT),
        Request(4, "update", KEY, 409, ACCOUNT, message="modified"),
    ]
    assert files_of(entries)["timeline.txt"].splitlines()[:-1] == [
        f"   1.00s ! refusal {ACCOUNT}: get lease/leader in namespace n: 403 forbidden",
        f"   4.00s   write   {ACCOUNT}: update configmap/state in namespace n: 409 modified",
    ]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(0, 140)))
def test_a_log_reads_the_same_and_hides_the_same_however_it_arrives(cuts):
    log, redactor = f"start\nthe password is swordfish\n{PRIVATE_KEY}\nlast words", Redactor()
    redactor.learn_value("swordfish")
    narrator, edges, rows = Narrator(Record(), redactor, 0), sorted([0, *cuts, 999]), []
    for time, end in enumerate(edges[1:]):
        rows += narrator.rows([Output(time, POD, "main", log[edges[time] : end])], is_last=end == 999)
    texts = [row.text.removeprefix("[abcde/main] ") for row in rows]
    assert texts == ["start", "the password is [hidden]", "[hidden]", "last words"]


def test_a_secret_in_one_row_hides_nothing_of_the_next():
    redactor = Redactor()
    redactor.learn_value("two\n  lines")
    redactor.learn_value("first line\nwide\t  line")
    texts = ["a two\n  lines b, wide line, two\\n  lines", "cut: -----BEGIN PRIVATE KEY-----\nMIIEvQ", "plain"]
    files = files_of([EventSeen(number, text) for number, text in enumerate(texts)], redactor=redactor)
    shown = [line[19:] for line in files["timeline.txt"].splitlines()[:3]]
    assert shown == [
        "a [hidden] b, [hidden], [hidden]",
        "cut: [hidden]",
        "plain",
    ]
