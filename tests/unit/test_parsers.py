"""Taints, selectors, durations, counts, versions and vars: examples, and seeded property tests."""

import random
import re

import pytest

from pytest_opregress.scenario.labels import EFFECTS, Requirement, Selector, Taint, parse_pairs
from pytest_opregress.scenario.quantities import Count, VersionRange, parse_duration
from pytest_opregress.scenario.references import ObjectRef, Selection
from pytest_opregress.scenario.variables import Substitution
from pytest_opregress.tools.versions import DEFAULT, Version

SEEDS = range(5)
PIECES = [*"abz019-_./=!<>,():${} \t\n*“é٣\0", "in", "notin", "NoSchedule", "ms", "1.30", "deploy/", "${a}", "$$"]


def noise(chance):
    return "".join(chance.choices(PIECES, k=chance.randint(0, 9)))


def word(chance):
    return chance.choice("abc") + "".join(chance.choices("ab-_.1", k=chance.randint(0, 3))) + chance.choice("x7")


def key(chance):
    return chance.choice(["", "example.com/", "node-role.kubernetes.io/"]) + word(chance)


def requirement(chance):
    operator = chance.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
    if operator in ("In", "NotIn"):
        return Requirement(key(chance), operator, tuple(word(chance) for _ in range(chance.randint(1, 3))))
    return Requirement(key(chance), operator, (str(chance.randint(0, 99)),) if operator in ("Gt", "Lt") else ())


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "parse",
    [
        *(Taint.parse, Selector.parse, parse_pairs, parse_duration, Count.parse),
        *(VersionRange.parse, Version.parse, Selection.parse, ObjectRef.parse),
    ],
)
def test_noise_is_parsed_or_refused_with_a_remedy(parse, seed):
    chance, refusals = random.Random(seed), []
    for _ in range(2000):
        try:
            parse(noise(chance))
        except ValueError as error:
            refusals.append(str(error))
    assert refusals
    assert [text for text in refusals if not re.search(r"write|use|choose|did you mean|Join|shorten|keep", text)] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_taints_and_selectors_survive_being_written_out(seed):
    chance = random.Random(seed)
    for _ in range(500):
        taint = Taint(key(chance), chance.choice(["", word(chance)]), chance.choice(EFFECTS))
        assert Taint.parse(str(taint)) == taint == Taint.from_api(taint.to_api())
        selector = Selector(tuple(requirement(chance) for _ in range(chance.randint(1, 4))))
        assert Selector.parse(str(selector)) == selector
        assert Selector.parse(str(selector).replace(",", " , ")) == selector


@pytest.mark.parametrize("seed", SEEDS)
def test_a_duration_is_the_sum_of_its_parts(seed):
    chance = random.Random(seed)
    for _ in range(500):
        hours, minutes, seconds, millis = (chance.randint(0, most) for most in (20, 59, 59, 999))
        total = hours * 3600 + minutes * 60 + seconds + millis / 1000
        assert parse_duration(f"{hours}h{minutes}m{seconds}s{millis}ms") == pytest.approx(total)


@pytest.mark.parametrize("seed", SEEDS)
def test_doubled_dollars_protect_any_text_and_values_are_not_filled_twice(seed):
    chance = random.Random(seed)
    for _ in range(1000):
        text, value = noise(chance), noise(chance)
        variables = Substitution({}, {"a": value}, {})
        assert variables.fill(text.replace("$", "$$") + "${a}") == text + value
        assert not variables.problems
        assert isinstance(variables.fill(text), str)


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        *[("a=1", True), ("a==1", True), ("a!=1", False), ("z!=1", True), ("b=", True), ("z=", False)],
        *[("a", True), ("!a", False), ("a in (1,2),b", True), ("a notin (1, 2)", False), ("a>0", True)],
        *[("a<1", False), ("b>0", False)],
    ],
)
def test_selector_meanings(text, matches):
    assert Selector.parse(text).matches({"a": "1", "b": ""}) is matches


@pytest.mark.parametrize("text", ["Deployment/x", "deploy/x", "deployments/x", "deployment.apps/x"])
def test_a_workload_in_any_of_kubectls_spellings(text):
    assert Selection.parse(text) == Selection("deployment/x", "Deployment", "x")


def test_a_prefixed_label_is_not_a_kind():
    assert Selection.parse("app.kubernetes.io/name").selector == Selector.parse("app.kubernetes.io/name")


@pytest.mark.parametrize(
    ("text", "minor"),
    [("1.21", 21), ("v1.30", 30), ("<1.25", 24), ("<=1.25", 25), (">=1.25,<1.33", 32), (">=1.25", 34), ("<1.29", 25)],
)
def test_a_range_chooses_the_default_or_the_newest_tested_version(text, minor):
    assert VersionRange.parse(text).choose(DEFAULT) == Version(minor)
