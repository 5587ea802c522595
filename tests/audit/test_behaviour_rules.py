"""The pure rules of the behaviour audit, and how it reads a project."""

import copy
import random
from types import SimpleNamespace

import pytest
import yaml
from audits import queue
from builders import TOLERATE_ALL, daemon_set, deployment, job, thing
from fakes import FakeView, stored

from pytest_opregress.audit import export
from pytest_opregress.audit.attribution import Attributed, Culprit
from pytest_opregress.audit.behaviour import fields
from pytest_opregress.audit.behaviour.driver import creation_of
from pytest_opregress.audit.behaviour.expectations import expect_as_before
from pytest_opregress.audit.behaviour.fields import Field, Kind, setting, with_settings
from pytest_opregress.audit.behaviour.operands import Noise, by_key, says_it_waits
from pytest_opregress.audit.behaviour.placement import POOL, misplacement, ways_to_the_pool
from pytest_opregress.audit.binary import built_binary
from pytest_opregress.checks import expectations
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.diffs import field_changes, merge_patch
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.findings import Cause, Finding
from pytest_opregress.scenario.steps import Expect, Step


def holding(**properties):
    return {"type": "object", "properties": properties}


def list_of(items):
    return {"type": "array", "items": items}


TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
TOLERATIONS = list_of(holding(key={}, effect={}))
NODE_AFFINITY = holding(requiredDuringSchedulingIgnoredDuringExecution={})
AMOUNTS = holding(requests={}, limits={})


def found_in(spec_schema, **spec):
    found = fields.in_schema(holding(spec=spec_schema), {"spec": spec}, 0)
    return {str(field).removeprefix("spec."): field for field in found}


def test_fields_are_found_by_name_and_shape_at_any_depth():
    schema = holding(
        masterNodeSelector=TEXTS,
        affinity=holding(nodeSelector=TEXTS, nodeAffinity=NODE_AFFINITY, topologyKey={}),
        proxy=holding(affinity=holding(nodeAffinity=NODE_AFFINITY, podAffinity={}), resources=AMOUNTS),
        pools=list_of(holding(tolerations=TOLERATIONS)),
        absentPools=list_of(holding(tolerations=TOLERATIONS)),
        roles={"type": "object", "additionalProperties": holding(podLabels=TEXTS)},
        pod=holding(annotations=TEXTS, imagePullSecrets=list_of({"type": "string"})),
        # These have the name or the shape, and are something else.
        nodeSelector=holding(matchLabels=TEXTS),
        service=holding(labels=TEXTS, sessionAffinity={"type": "string"}),
        storage=holding(resources=AMOUNTS),
        data=holding(accessModes={}, resources=AMOUNTS),
        config=OPEN,
    )
    assert {path: field.kind for path, field in found_in(schema, pools=[{}, {}], roles={"a": {}}).items()} == {
        "masterNodeSelector": Kind.NODE_SELECTOR,
        "affinity.nodeSelector": Kind.NODE_SELECTOR,
        "affinity.nodeAffinity": Kind.NODE_AFFINITY,
        "proxy.affinity": Kind.AFFINITY,
        "proxy.resources": Kind.RESOURCES,
        "pools[0].tolerations": Kind.TOLERATIONS,
        "pools[1].tolerations": Kind.TOLERATIONS,
        "roles.a.podLabels": Kind.LABELS,
        "pod.annotations": Kind.ANNOTATIONS,
        "pod.imagePullSecrets": Kind.PULL_SECRET_NAMES,
    }


def test_an_open_schema_gets_guesses_at_a_pod_templates_usual_paths():
    found = found_in(holding(statefulSet=holding(spec=OPEN)))
    assert found["statefulSet.spec.template.spec.tolerations"].is_guess
    assert found["statefulSet.spec.template.metadata.labels"].kind is Kind.LABELS
    assert "spec.nodeSelector" in map(str, fields.in_schema(OPEN, {"spec": {}}, 0))
    assert not found_in(holding(podTemplate=holding(volumes=OPEN)), podTemplate={"volumes": [{"name": "a"}]})


def test_a_setting_joins_what_the_sample_has_and_brings_the_lists_that_the_schema_demands():
    pod = holding(containers=list_of({}), nodeSelector=TEXTS) | {"required": ["containers"]}
    found = found_in(holding(tolerations=TOLERATIONS, pod=pod))
    sample = queue(tolerations=[{"key": "own"}])
    before = copy.deepcopy(sample)
    (changed,) = with_settings([sample], [(field, setting(field.kind, "k")) for field in found.values()])
    assert [item["key"] for item in changed["spec"]["tolerations"]] == ["own", "k"]
    assert (changed["spec"]["pod"], sample) == ({"containers": [], "nodeSelector": {"k": "yes"}}, before)


SELECTOR, AFFINITY, TOLERATION = (
    Field(("spec", kind.value), kind) for kind in (Kind.NODE_SELECTOR, Kind.AFFINITY, Kind.TOLERATIONS)
)
ON_POOL = {"nodeSelector": {POOL: "yes"}}
TOLERANT = {"tolerations": ways_to_the_pool([TOLERATION])[0][0][1]}


def test_a_component_with_two_ways_to_select_nodes_is_tried_with_each():
    only_affinity = Field(("spec", "proxy", "affinity"), Kind.AFFINITY)
    ways = ways_to_the_pool([SELECTOR, AFFINITY, only_affinity, TOLERATION])
    assert [[field for field, _ in way] for way in ways] == [
        [SELECTOR, only_affinity, TOLERATION],
        [AFFINITY, only_affinity, TOLERATION],
    ]


@pytest.mark.parametrize(
    ("workload", "set_fields", "faults"),
    [
        (deployment("a", **ON_POOL, **TOLERANT), [SELECTOR, TOLERATION], None),
        (job("a", **ON_POOL), [SELECTOR, TOLERATION], {"ignores tolerations"}),
        (job("a", **TOLERANT), [AFFINITY, TOLERATION], {"ignores affinity"}),
        (job("a", **ON_POOL), [SELECTOR], None),
        (job("a", **TOLERANT), [TOLERATION], None),
        (job("a", **ON_POOL, tolerations=TOLERANT["tolerations"] * 2), [SELECTOR], {"has a toleration twice"}),
        (daemon_set("a", tolerations=TOLERATE_ALL), [SELECTOR, TOLERATION], None),
        (deployment("a", tolerations=TOLERATE_ALL), [SELECTOR, TOLERATION], {"ignores nodeSelector"}),
        (daemon_set("a", nodeSelector={"kubernetes.io/os": "windows"}), [SELECTOR, TOLERATION], None),
    ],
)
def test_a_pod_is_judged_only_by_the_fields_that_were_set(workload, set_fields, faults):
    finding = misplacement(workload, set_fields, "queue/mail")
    assert (finding and finding.signature) == faults


def operands(run, port=80, env=("A", "B"), extra=()):
    """What one run makes. Its number is in every place where real operands have something random."""
    web = deployment("web", container={"env": [{"name": name} for name in env]}, volumes=[{"name": f"token-{run}"}])
    made = [
        web,
        thing("Secret", "login", data={"password": str(run), "user": "admin"}),
        thing("Service", "web", spec={"clusterIP": f"10.0.0.{run}", "ports": [{"port": port}]}),
        thing("ConfigMap", f"state-{run}"),
        thing("Role", f"r-{run}", metadata={"generateName": "r-"}, rules=[]),
    ]
    return by_key([stored(obj) for obj in (*made, *extra)])


def test_what_differs_between_two_runs_is_not_compared_and_all_else_is():
    noise = Noise(operands(1), operands(2))

    def differing(actual):
        found = noise.differences(operands(1), actual)
        return [(item.key.name, item.key.number, [change.place for change in item.changes]) for item in found]

    assert differing(operands(3, env=("B", "A"))) == []
    assert differing(operands(3, port=81)) == [("web", 0, ["spec.ports[0].port"])]
    assert differing(operands(3, extra=[thing("Role", "r-x", metadata={"generateName": "r-"}, rules=[])])) == [
        ("r-*", 1, [])
    ]
    assert differing({key: obj for key, obj in operands(3).items() if key.kind != "Secret"}) == [("login", 0, [])]


def test_a_random_item_makes_its_whole_list_noise_wherever_it_sorts():
    one, other, later = (by_key([deployment("web", container={"args": ["m", token]})]) for token in ("a1", "b2", "z9"))
    assert not list(Noise(one, other).differences(one, later))


def test_an_export_holds_no_secret_and_is_not_written_if_it_would_need_one(tmp_path):
    draft = ResultDraft()
    draft.redactor.learn_value("correct-horse")
    key = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkq\n-----END PRIVATE KEY-----\n"
    sample = thing("Queue", "mail", spec={"tls": {"key": key}, "login": "correct-horse", "size": "small"})
    old, new = (by_key([thing("Secret", "a", data={"k": value})]) for value in ("b2xk", "bmV3"))
    (difference,) = Noise(old, old).differences(old, new)
    variant = SimpleNamespace(content=SimpleNamespace(images={}), file=tmp_path / "shape.yaml", secrets=Redactor())
    composed = SimpleNamespace(keys={"cluster": {}}, shape=SimpleNamespace(name="repair", judges=""), variant=variant)
    found = [
        Attributed(Finding(Cause.MISSING, "", "", brief="b"), Culprit("secret/a", "", ("", "")), steps)
        for steps in ([creation_of([sample])], list(expect_as_before(difference)))
    ]
    (file,) = export.findings(composed, found, draft, tmp_path)
    spec = yaml.safe_load(file.read_text())["steps"][0]["apply"]["objects"][0]["spec"]
    assert spec == {"tls": {"key": "[hidden]"}, "login": "[hidden]", "size": "small"}
    assert ["no scenario was written" in note.text for note in draft.notes] == [True]


@pytest.mark.parametrize(
    "change",
    [
        {"nodeSelector": {"a": "b"}},
        {"tolerations": [{"key": "own"}, {"key": "more"}]},
        {"tolerations": [{"key": "other"}]},
        {"tolerations": []},
        {"container": {"resources": {"limits": {"cpu": "1"}}}},
        {"imagePullSecrets": [{"name": "own"}, {"name": "more"}]},
        {"imagePullSecrets": [{"name": "other"}]},
    ],
)
def test_the_expectations_for_a_difference_fail_with_it_and_pass_without(change):
    usual = {"tolerations": [{"key": "own"}], "imagePullSecrets": [{"name": "own"}]}
    right, wrong = (stored(deployment("web", **spec)) for spec in (usual, usual | change))
    (difference,) = Noise(by_key([right]), by_key([right])).differences(by_key([right]), by_key([wrong]))
    expects = [Step.model_validate(step).expect for step in expect_as_before(difference)]
    failed = [any(expectations.check(FakeView(obj), item, "default") for item in expects) for obj in (right, wrong)]
    assert failed == [False, True]


@pytest.mark.parametrize(
    ("status", "waits"),
    [
        (None, False),
        ({"phase": "Running", "conditions": [{"type": "Degraded", "status": "False"}]}, False),
        ({"phase": "Cluster in healthy state"}, False),
        ({"phase": "Pending"}, True),
        ({"state": "NotReady"}, True),
        ({"status": "unhealthy"}, True),
        ({"conditions": [{"type": "AllReplicasReady", "status": "False"}]}, True),
    ],
)
def test_a_status_can_say_that_the_operator_waits(status, waits):
    assert says_it_waits({"status": status}) is waits


def random_json(chance, depth=3):
    if not depth or chance.random() < 0.3:
        return chance.choice([1, 2, "a", [1], [2, 1], [{"name": "a", "v": 1}], [{"name": "a"}, {"name": "b"}]])
    return {key: random_json(chance, depth - 1) for key in chance.sample("abc", chance.randint(1, 3))}


def patched(value, patch):
    if not isinstance(patch, dict):
        return patch
    old = value if isinstance(value, dict) else {}
    merged = old | {key: patched(old.get(key), item) for key, item in patch.items()}
    return {key: item for key, item in merged.items() if item is not None}


def test_two_objects_have_changes_exactly_if_they_differ_and_their_merge_patch_joins_them():
    chance = random.Random(22)
    for _ in range(2000):
        old, new = ({"spec": random_json(chance)} for _ in range(2))
        assert any(field_changes(old, new)) is (old != new)
        assert patched(old, merge_patch(old, new)) == new


@pytest.fixture
def binary(tmp_path):
    (tmp_path / "manager").write_bytes(b"\x7fELF")
    (tmp_path / "manager").chmod(0o755)
    return tmp_path / "manager"


def with_containers(*containers):
    obj = deployment("op")
    obj["spec"]["template"]["spec"]["containers"] = [{"image": f"example.test/{c['name']}:1"} | c for c in containers]
    return obj


@pytest.mark.parametrize(
    ("containers", "chosen", "target", "entrypoint"),
    [
        ([{"name": "proxy"}, {"name": "main", "command": ["/app/manager"]}], "main", "/app/manager", None),
        ([{"name": "proxy"}, {"name": "manager", "args": ["--x"]}], "manager", "/manager", ["/manager"]),
        ([{"name": "a"}, {"name": "my-operator", "command": ["op"]}], "my-operator", "/usr/local/bin/op", None),
        ([{"name": "a", "command": ["./op"], "workingDir": "/home"}], "a", "/home/op", None),
        ([{"name": "a", "args": ["/op", "run"]}], "a", "/op", None),
    ],
)
def test_the_manifests_tell_where_the_binary_goes(binary, containers, chosen, target, entrypoint):
    image, spec, _ = built_binary(binary).image_in([job("hook"), with_containers(*containers)])
    assert (image, spec.containers) == (f"example.test/{chosen}:1", [chosen])
    assert (spec.files, spec.entrypoint) == ({target: binary}, entrypoint)


@pytest.mark.parametrize(
    ("content", "objects", "words"),
    [
        (b"\x7fELF", [with_containers({"name": "a"}, {"name": "b"})], "could be any of the containers a of"),
        (b"\x7fELF", [with_containers({"name": "a", "command": ["/bin/sh", "-c", "op"]})], "through /bin/sh"),
        (b"\x7fELF", [job("a")], "have no Deployment"),
        (b"\xcf\xfa\xed\xfe", [deployment("a")], "build it with GOOS=linux"),
    ],
)
def test_a_binary_whose_place_is_not_clear_is_refused(binary, content, objects, words):
    binary.write_bytes(content)
    with pytest.raises(HarnessError, match=words):
        built_binary(binary).image_in(objects)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"unchanged": "queue/a"}, "needs `since`"),
        ({"object": "configmap"}, "add `labels` or `count`"),
        ({"object": "configmap/a", "labels": "a=b"}, "goes only with a kind"),
        ({"object": "configmap", "count": 0, "matches": {"a": 1}}, "cannot apply"),
        ({"pods": "deploymnet/a"}, "did you mean 'deployment'"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(keys, words):
    with pytest.raises(ValueError, match=words):
        Expect.model_validate(keys)
