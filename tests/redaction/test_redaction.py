"""A Secret's value stays hidden however it was escaped or cut, and the rest stays readable."""

import json
import pprint
import reprlib
import shlex
from urllib.parse import quote, quote_plus

import pytest

from pytest_opregress.live.draft import ResultDraft, build_result
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.result import ResultHeader
from pytest_opregress.text import clip, last_lines, one_line
from pytest_opregress.verdict import judgements

AWKWARD = 'Zq7&<it\'s>/"wö rd"\\n+%41\a\U0001f511Xk9'
PHRASE = 'zebra  quartz\'s "jolly" vixen & whisky fjord nymph'


def redact(value, text):
    redactor = Redactor()
    redactor.learn_value(value)
    return redactor.text(text)


def go_json(text):
    plain = json.dumps(text, ensure_ascii=False)
    return plain.replace("&", r"\u0026").replace("<", r"\u003c").replace(">", r"\u003e")


def go_ascii_quote(text):
    escapes = {"\\": r"\\", '"': r"\"", "\a": r"\a", "ö": r"\u00f6", "\U0001f511": r"\U0001f511"}
    return '"' + text.translate(str.maketrans(escapes)) + '"'


ENCODINGS = [
    go_json,
    go_ascii_quote,
    json.dumps,
    quote,
    quote_plus,
    shlex.quote,
    repr,
    lambda text: repr(text.encode()),
]


@pytest.mark.parametrize("inner", ENCODINGS)
def test_escapes_within_escapes(inner):
    for outer in (str, *ENCODINGS, lambda text: go_json(go_json(text))):
        shown = redact(AWKWARD, f"before {outer(inner(AWKWARD))} after")
        assert (shown.count("[hidden]"), "Zq7" in shown, "Xk9" in shown) == (1, False, False), shown
        assert (shown[:7], shown[-6:]) == ("before ", " after")


@pytest.mark.parametrize("encode", [str, shlex.quote, go_json, one_line])
def test_a_value_that_was_clipped(encode):
    text = f"the password is {encode(PHRASE)} and more"
    for most in range(16, len(text)):
        shown = redact(PHRASE, clip(text, most))
        assert shown.startswith("the password is")
        assert [word for word in ("zebra", "quartz", "jolly", "vixen", "whisky", "fjord") if word in shown] == []


def test_long_lines_of_a_log():
    value = " ".join(f"word{number}" for number in range(400))
    for count in (1, 50):
        assert redact(value, last_lines(f"key: {value}\n" * 60, count)).splitlines() == ["key: [hidden] ..."] * count


def test_a_shortened_or_wrapped_repr():
    value = "correct-horse-battery-staple-0123456789"
    assert redact(value, reprlib.repr(value)) == "'[hidden]...[hidden]'"
    value = "zebra quartz jolly vixen whisky fjord nymph"
    assert set(redact(value, pprint.pformat(value, width=20)).replace("[hidden]", "")) <= set("('\n )")


def test_text_that_only_resembles_a_value_stays():
    text = "waiting... for db.example.test, 100%25 \\u0026 \\Uffffffff post it"
    assert redact("postgres://app:hunter2@db.example.test/x", text) == text


def test_the_rerun_line_hides_vars_and_nothing_else():
    draft = ResultDraft()
    for value in ("postgres", "it's mine", "db://app:hunter2@host"):
        draft.redactor.learn_value(value)
    kept = ["pytest", "--scenario", "postgres", "--scenario-image=postgres=postgres:16", "--scenario-var=postgres=16"]
    hidden = {"a": "postgres", "b": "it's mine", "c": "hunter2"}
    rerun = shlex.join([*kept, *(f"--scenario-var={key}={value}" for key, value in hidden.items())])
    header = ResultHeader(test="t", kind="scenario", scenario="s", variant="v", version="1", backend="b", rerun=rerun)
    result = build_result(header, draft, judgements.UNFINISHED, 1)
    assert shlex.split(result.rerun) == [*kept, *(f"--scenario-var={key}=[hidden]" for key in hidden)]
