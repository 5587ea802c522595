"""Taints, selectors, durations, counts, versions and vars: examples, and seeded property tests."""

import random
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_opregress.kube.labels import EFFECTS, Requirement, Selector, Taint, parse_pairs
from pytest_opregress.programs.versions import DEFAULT, Version
from pytest_opregress.scenario.fields import Count, VersionRange, parse_duration
from pytest_opregress.scenario.references import ObjectRef, Selection
from pytest_opregress.scenario.variables import Substitution

PIECES = [*"abz019-_./=!<>,():${} \t\n*“é٣\0", "in", "notin", "NoSchedule", "ms", "1.30", "deploy/", "${a}", "$$"]

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
noise = st.lists(st.sampled_from(PIECES), max_size=9).map("".join)
words = st.from_regex(r"[abc][-ab_.1]{0,3}[x7]", fullmatch=True)
keys = st.builds(str.__add__, st.sampled_from(["", "example.com/", "node-role.kubernetes.io/"]), words)
requirements = st.one_of(
    st.builds(Requirement, keys, st.sampled_from(["In", "NotIn"]), st.lists(words, min_size=1, max_size=3).map(tuple)),
    st.builds(Requirement, keys, st.sampled_from(["Exists", "DoesNotExist"]), st.just(())),
    st.builds(Requirement, keys, st.sampled_from(["Gt", "Lt"]), st.tuples(st.integers(0, 99).map(str))),
)


@pytest.mark.parametrize(
    "parse",
    [
        *(Taint.parse, Selector.parse, parse_pairs, parse_duration, Count.parse),
        *(VersionRange.parse, Version.parse, Selection.parse, ObjectRef.parse),
    ],
)
def test_noise_is_parsed_or_refused_with_a_remedy(parse):
    """Hypothesis sees one text at a time, so it could not tell that a parser refuses none."""
    chance, refusals = random.Random(0), []
    for _ in range(10_000):
        try:
            parse("".join(chance.choices(PIECES, k=chance.randint(0, 9))))
        except ValueError as error:
            refusals.append(str(error))
    assert refusals
    assert [text for text in refusals if not re.search(r"write|use|choose|did you mean|Join|shorten|keep", text)] == []


@seeded
@given(st.builds(Taint, keys, st.just("") | words, st.sampled_from(EFFECTS)))
def test_a_taint_survives_being_written_out(taint):
    assert Taint.parse(str(taint)) == taint == Taint.from_api(taint.to_api())


@seeded
@given(st.lists(requirements, min_size=1, max_size=4).map(tuple).map(Selector))
def test_a_selector_survives_being_written_out(selector):
    assert Selector.parse(str(selector)) == selector
    assert Selector.parse(str(selector).replace(",", " , ")) == selector


@seeded
@given(*(st.integers(0, most) for most in (20, 59, 59, 999)))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, seconds, millis):
    total = hours * 3600 + minutes * 60 + seconds + millis / 1000
    assert parse_duration(f"{hours}h{minutes}m{seconds}s{millis}ms") == pytest.approx(total)


@settings(seeded, max_examples=500)
@given(noise, noise)
def test_doubled_dollars_protect_any_text_and_values_are_not_filled_twice(text, value):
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
