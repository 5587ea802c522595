"""The pure helpers behind matching, updating, images, sharding and redaction."""

import base64
import random

import pytest
from builders import deployment, thing

from pytest_opregress.checks.objects import differences
from pytest_opregress.checks.replicas import is_down
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.kube.image_names import names_image
from pytest_opregress.plugin.ordering import assign_shards
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.scenario.images import ImageSpec
from pytest_opregress.text import clip, printable

LIVE = {"a": {"b": 1, "on": True}, "list": [{"name": "x", "v": 1}, {"name": "y", "v": 2}]}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ({"a": {"b": 1}, "list": [{"name": "y"}, {"v": 1}], "gone": None, "deep": {"gone": None}}, []),
        ({"a": {"b": "1"}}, ['a.b: expected "1", actual 1']),
        ({"a": {"b": True}}, ["a.b: expected true, actual 1"]),
        ({"a": {"b": None}, "z": {"y": 0}}, ["a.b: expected absent, actual 1", "z.y: expected 0, actual absent"]),
        ({"z": {}}, ["z: expected {}, actual absent"]),
        ({"list": [{"name": "y", "v": 1}]}, ["list[1].v: expected 1, actual 2"]),
        ({"list": []}, ['list: expected [], actual [{"name": "x", "v": 1}, {"name": "y", "v": 2}]']),
    ],
)
def test_matching(pattern, expected):
    assert [difference.describe() for difference in differences(pattern, LIVE)] == expected


@pytest.mark.parametrize(
    ("key", "image", "matches"),
    [
        ("a.io/op", "a.io/op:1", True),
        ("a.io/op", "a.io/op@sha256:ab", True),
        ("a.io/op:1", "a.io/op:2", False),
        ("a.io/op", "a.io/operand", False),
        ("op:latest", "docker.io/library/op", True),
        ("localhost:5000/op", "localhost:5000/op:1", True),
        ("localhost", "localhost:5000/op", False),
    ],
)
def test_image_keys(key, image, matches):
    assert names_image(key, image) is matches


def test_an_override_replaces_images_in_env_and_arguments_and_turns_off_run(tmp_path):
    plan = ImagePlan({"a.io/op": ImageSpec.model_validate({"run": ["x"]})}, tmp_path, {"a.io/op": "b.io/new:2"})
    container = {"env": [{"name": "A", "value": "a.io/op:1"}], "args": ["--image=a.io/op:1", "a.io/other:1"]}
    plan.substitute(obj := deployment("op", image="a.io/op:1", container=container))
    assert "a.io/op:" not in str(obj)
    assert str(obj).count("b.io/new:2") == 3
    assert plan.spec_of("b.io/new:2").run is None


@pytest.mark.parametrize("seed", range(20))
def test_shards_are_even_whatever_the_order(seed):
    chance = random.Random(seed)
    groups = [str(chance.randint(0, 30)) for _ in range(120)]
    shards = assign_shards(groups, 3)
    assert shards == assign_shards(chance.sample(groups, len(groups)), 3)
    assert all(25 < sum(shards[group] == shard for group in groups) < 55 for shard in (1, 2, 3))


def test_a_secret_is_hidden_in_its_usual_encodings():
    value, redactor = 'p@ss "wörd"/1', Redactor()
    encoded = base64.b64encode(value.encode()).decode()
    redactor.learn(thing("Secret", "s", data={"key": encoded}))
    forms = [value, encoded, r"p@ss \"w\u00f6rd\"/1", "p%40ss%20%22w%C3%B6rd%22%2F1", "eyJhbGciOiJS.eyJzdWIiOiJz.c2ln"]
    assert [redactor.text(f"<{form}>") for form in forms] == ["<[hidden]>"] * len(forms)
    redactor.learn(thing("Secret", "switch", data={"on": "dHJ1ZQ=="}))
    assert redactor.text("expected true") == "expected true"
    assert redactor.value(thing("Secret", "t", stringData={"pin": "12"}))["stringData"] == {"pin": "[hidden]"}


def test_clipping_never_leaves_half_a_word():
    assert clip("the password is hunter2hunter2", 22) == "the password is ..."


def test_control_characters_are_spelled_out():
    assert printable("a\x1b[2J\rb\n") == "a\\x1b[2J\\rb\n"


@pytest.mark.parametrize(
    ("container", "replaced"),
    [
        ({"env": [{"name": "POSTGRES_USER", "value": "postgres"}]}, 0),
        (
            {
                "env": [
                    {"name": "LOGIN", "value": "postgres:hunter2"},
                    {"name": "IMAGE_PULL_SECRET", "value": "postgres"},
                ]
            },
            0,
        ),
        ({"args": ["--db=postgres:5432", "postgres", "--host", "postgres:5432"]}, 0),
        ({"env": [{"name": "DB_IMAGE", "value": "postgres"}, {"name": "RELATED_IMAGE_DB", "value": "postgres:15"}]}, 2),
        ({"env": [{"name": "A", "value": "postgres:16"}, {"name": "B", "value": "docker.io/library/postgres"}]}, 2),
        ({"args": ["--sidecar=postgres:alpine", "--db-image", "postgres:15"]}, 2),
    ],
    ids=str,
)
def test_use_rewrites_image_references_only(tmp_path, container, replaced):
    plan = ImagePlan({"postgres": ImageSpec.model_validate({"use": "mirror.test/db:1"})}, tmp_path, {})
    obj = deployment("db", image="postgres:16", container=container)
    obj["spec"]["selector"]["matchLabels"]["image"] = "postgres"
    plan.substitute(obj)
    assert str(obj).count("mirror.test/db:1") == 1 + replaced


@pytest.mark.parametrize(
    ("key", "image", "is_mistyped"),
    [
        ("a.io/opp", "a.io/op:1", True),
        ("a.io/oeprator", "a.io/operator:1", True),
        ("a.io/op:2", "a.io/op:1", True),
        ("op", "quay.test/team/op:1", True),
        ("a.io/op", "a.io/op:1", False),
        ("a.io/op", "a.io/app:1", False),
        ("a.io/cache-operator", "a.io/cache-operand:1", False),
    ],
)
def test_an_unused_key_beside_a_near_image_is_a_mistake(tmp_path, key, image, is_mistyped):
    plan = ImagePlan({key: ImageSpec.model_validate({"run": ["x"]})}, tmp_path, {})
    plan.substitute(deployment("op", image=image))
    assert list(plan.mistyped_keys()) == [(key, image)] * is_mistyped


ENDED = {"terminated": {"exitCode": 0}}


@pytest.mark.parametrize(("main", "is_a_crash"), [({"running": {"startedAt": "a"}}, True), (ENDED, False)])
def test_a_sidecar_may_end_once_its_job_is_done(main, is_a_crash):
    spec = {"restartPolicy": "Never", "initContainers": [{"name": "side", "restartPolicy": "Always"}]}
    made = {"spec": spec, "status": {"phase": "Running", "containerStatuses": [{"state": main}]}}
    assert is_down(made, {"name": "side", "state": ENDED}) is is_a_crash
