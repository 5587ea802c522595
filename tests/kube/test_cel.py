"""CEL expressions on an object: only a true boolean holds."""

import subprocess
import sys

import pytest

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.cel import LONGEST, CelExpression, CelOutcome

CONDITIONS = [{"type": "Ready", "status": "True"}, {"type": "Degraded", "status": "False", "reason": "Fine"}]
OBJECT = {
    "metadata": {"name": "web-1", "labels": {"a": "b", "app.io/x": "y"}, "creationTimestamp": "2024-01-01T00:00:00Z"},
    "spec": {"replicas": 3, "ratio": 2.5, "paused": False, "nothing": None, "key": "a", "every": "90s", "huge": 2**70},
    "status": {"readyReplicas": 3, "conditions": CONDITIONS},
}


def evaluate(text, obj=OBJECT):
    return CelExpression.parse(text).evaluate(obj)


@pytest.mark.parametrize(
    "text",
    [
        "self.status.readyReplicas == self.spec.replicas",
        "self.status.conditions.all(c, has(c.status))",
        "self.status.conditions.exists(c, c.reason == 'Fine')",
        "self.status.conditions.exists_one(c, c.status == 'True')",
        "self.status.conditions.filter(c, c.status == 'True').size() == 1",
        "self.status.conditions.map(c, c.type) == ['Ready', 'Degraded']",
        "self.metadata.labels.all(key, self.metadata.labels[key] != '')",
        "has(self.status) && !has(self.status.absent)",
        "self.spec.replicas == 3.0 && self.spec.replicas > self.spec.ratio && self.spec.ratio < 3",
        "self.spec.huge > 1e20",
        "self.spec.paused != 0 && self.spec.replicas != '3'",
        "self.metadata.name.startsWith('web') && self.metadata.name.matches('^[a-z]+-[0-9]$')",
        "self.metadata.name.upperAscii().split('-') == ['WEB', '1']",
        "'a' in self.metadata.labels && self.spec.replicas in [1, 3] && !('z' in self.metadata.labels)",
        "timestamp(self.metadata.creationTimestamp) + duration('1h') == timestamp('2024-01-01T02:00:00+01:00')",
        "duration(self.spec.every) > duration('1m')",
        "self.spec.nothing == null && has(self.spec.nothing) && self.spec.replicas != null",
        "self.?absent.?deeper.orValue(0) == 0 && self.metadata.labels[?'a'].hasValue()",
        "self.status.conditions.map(c, c.type).sort() == ['Degraded', 'Ready']",
        "self.absent == 1 || true",
        "true || self.absent == 1",
        "!(self.absent == 1 && false)",
    ],
)
def test_what_is_true_holds_and_its_opposite_does_not(text):
    outcome, opposite = evaluate(text), evaluate(f"!({text})")
    assert (outcome.holds, outcome.error, opposite.holds, opposite.error) == (True, None, False, None)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("self.absent == 1", 'no such key: "absent"'),
        ("self.absent == null", "absent"),
        ("self.absent == 1 || false", "absent"),
        ("true && self.absent == 1", "absent"),
        ("has(self.absent.deeper)", "absent"),
        ("self.metadata.labels['z'] == 'b'", '"z"'),
        ("self.status.conditions.all(c, c.reason == 'Fine')", "reason"),
        ("self.status.conditions.exists_one(c, c.reason == 'Fine')", "reason"),
        ("self.status.conditions[-1].type == 'Degraded'", "index"),
        ("self.spec.nothing > 1", "null"),
        ("self.spec.nothing.deeper == 1", "not a map"),
        ("self.spec.replicas && true", "&&"),
        ("self.spec.replicas / 0 == 1", "zero"),
        ("timestamp(self.metadata.name) > timestamp(0)", "Timestamp"),
    ],
)
def test_an_error_holds_neither_way(text, reason):
    for outcome in (evaluate(text), evaluate(f"!({text})")):
        assert outcome.holds is False
        assert reason in outcome.error
        assert "\n" not in outcome.error


@pytest.mark.parametrize(
    "text",
    [
        "self.spec.replicas",
        "self.status.conditions[0].status",
        "self.spec.nothing",
        "[self.spec.paused]",
        "self.spec.?paused",
        "dyn(self.spec.?paused)",
        "size(self.absent)",
    ],
)
def test_a_result_that_is_not_a_boolean_is_harness_trouble(text):
    expression = CelExpression.parse(text)
    with pytest.raises(HarnessError, match=r"not true or false: compare"):
        expression.evaluate(OBJECT)


def test_a_boolean_field_is_a_result():
    assert evaluate("self.spec.paused") == CelOutcome(False, None, {"self.spec.paused": False})


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("self.status.readyReplicas > self.status.x", {"self.status.readyReplicas": 3, "self.status.x": None}),
        ("self.metadata.labels['a'] == 'self.spec' // self.status", {'self.metadata.labels["a"]': "b"}),
        (r"self.metadata.labels['app.io\x2fx'] == r'\d self.x'", {'self.metadata.labels["app.io/x"]': "y"}),
        ("self.status.conditions.exists(c, c.self.x == 1)", {"self.status.conditions": CONDITIONS}),
        ("self.status\n  .conditions[1].type.size() > 0", {"self.status.conditions[1].type": "Degraded"}),
        ("self.status.conditions[7].type == ''", {"self.status.conditions[7].type": None}),
        ("self.metadata.name[0] == ''", {"self.metadata.name[0]": None}),
        ("self.?spec.?replicas.orValue(0) == 1", {"self.spec.replicas": 3}),
        (
            "self.metadata.labels[self.spec.key] == ''",
            {"self.metadata.labels": OBJECT["metadata"]["labels"], "self.spec.key": "a"},
        ),
        ("'spec' in self", {"self": OBJECT}),
    ],
)
def test_the_values_that_it_read(text, values):
    assert evaluate(text).values == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "is empty: write"),
        ("self.a == '" + "a" * LONGEST + "'", "limit of 4,096 characters: split"),
        ("self.a = 1", "column 8.*: correct"),
        ("self.a ==\n  1 +", "line 2.*: correct"),
        ("status.replicas == 1", "unknown variable 'status': .*self.status"),
        ("self.l.all(x, x > 0) && x > 0", "unknown variable 'x'"),
        ("quantity(self.a) > 1", "unknown function 'quantity': use"),
        ("self.a.frobnicate()", "unknown function 'frobnicate'"),
        ("self.m.all(k, v, v > 0)", "'all' takes one variable: write"),
        ("size(self.a) == 'b'", "no matching overload.*: convert"),
        ("1 == 1", "never reads self.*: compare"),
        ("'self.a' != '' // self.b", "never reads self"),
        ("[1].all(self, self > 0)", "hides the object: rename"),
        ("(" * 200 + "self.a" + ")" * 200, "nested too deeply: split"),
        ("self.a == '\ud800'", "character.*: remove"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_mistake_is_refused_in_one_line_with_a_remedy(text, message):
    with pytest.raises(ValueError, match=message) as caught:
        CelExpression.parse(text)
    assert "\n" not in str(caught.value)


def test_text_is_never_judged_by_the_part_before_a_nul():
    obj = {"text": "a\0b", "map": {"a\0b": 1}, "fine": 1}
    with pytest.raises(HarnessError, match=r"self\.text holds a NUL"):
        evaluate("self.text == 'a'", obj)
    assert not evaluate("has(self.map.a)", obj).holds
    assert evaluate("self.fine == 1", obj).holds


def test_too_much_work_is_no_verdict():
    with pytest.raises(HarnessError, match="iterations"):
        evaluate("self.l.all(a, self.l.all(b, a + b >= 0))", {"l": list(range(200))})


def test_without_the_library_a_scenario_is_refused_at_the_expressions_line(pytester):
    pytester.makeconftest("import sys\nsys.modules['cel_expr_python'] = None")
    steps = "steps:\n- expect: {object: cm/a}\n- expect:\n    object: cm/a\n    cel: has(self.data)\n"
    pytester.makefile(".scenario.yaml", a=steps, b=steps.partition("- expect:\n")[0])
    refused = pytester.runpytest_subprocess("--scenario-check", "a.scenario.yaml")
    refused.stdout.fnmatch_lines(["a.scenario.yaml:5: *needs cel-expr-python*Python 3.11 to 3.14*`matches`*"])
    assert (refused.ret, pytester.runpytest_subprocess("--scenario-check", "b.scenario.yaml").ret) == (1, 0)


def test_the_library_is_imported_only_for_an_expression():
    code = "import sys, pytest_opregress.kube.cel; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
