"""The placement function against the real scheduler."""

import random

import pytest
from builders import pod
from project import api_of, eventually

from pytest_opregress.kube.objects import condition
from pytest_opregress.kube.placement import would_take
from pytest_opregress.kube.resources import NODES, PODS

KEYS, VALUES, EFFECTS = ["a", "b", "c"], ["", "1", "5", "x"], ["NoSchedule", "NoExecute", "PreferNoSchedule"]
NODE_COUNT, PODS_PER_NODE = 20, 20


def some(chance, make, most):
    return [make(chance) for _ in range(chance.randint(0, most))]


def node_groups(seed):
    chance = random.Random(seed)
    return [
        {
            "name": f"n{number}",
            "labels": {key: chance.choice(VALUES) for key in chance.sample(KEYS, chance.randint(1, 3))},
            "taints": [
                f"{key}={chance.choice(VALUES[:2])}:{chance.choice(EFFECTS)}"
                for key in chance.sample(KEYS, chance.randint(0, 2))
            ],
        }
        for number in range(NODE_COUNT)
    ]


def expression(chance):
    operator = chance.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
    values = {"In": chance.sample(VALUES, 2), "NotIn": chance.sample(VALUES, 1), "Gt": ["2"], "Lt": ["3"]}
    return {"key": chance.choice(KEYS), "operator": operator, "values": values.get(operator)}


def term(chance):
    def field(chance):
        name = f"n{chance.randrange(NODE_COUNT)}-0"
        return {"key": "metadata.name", "operator": chance.choice(["In", "NotIn", "NotIn"]), "values": [name]}

    return {"matchExpressions": some(chance, expression, 2), "matchFields": some(chance, field, 1)}


def toleration(chance):
    effect = chance.choice(["", "", *EFFECTS])
    if chance.random() < 0.5:
        return {"key": chance.choice(["", *KEYS]), "operator": "Exists", "effect": effect}
    operator = chance.choice(["", "Equal"])
    return {"key": chance.choice(KEYS), "operator": operator, "value": chance.choice(VALUES[:2]), "effect": effect}


def generated_spec(chance, node):
    """The hostname makes the scheduler's answer an answer about this one node."""
    selector = {chance.choice(KEYS): chance.choice(VALUES)} if chance.random() < 0.25 else {}
    spec = {"nodeSelector": {"kubernetes.io/hostname": node, **selector}, "tolerations": some(chance, toleration, 4)}
    if terms := some(chance, term, 2):
        spec["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        }
    return spec


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=pytest.mark.operator_cluster(nodes=node_groups(seed))) for seed in (1, 2)]
)
def test_agrees_with_the_scheduler(operator_cluster, seed):
    chance, api = random.Random(seed), api_of(operator_cluster)
    nodes = {node["metadata"]["name"]: node for node in api.items(NODES)}
    cases = {f"{node}-{n}": (node, generated_spec(chance, node)) for node in nodes for n in range(PODS_PER_NODE)}
    operator_cluster.apply([pod(name, **spec) for name, (_, spec) in cases.items()])

    def answers():
        found = {item["metadata"]["name"]: condition(item, "PodScheduled") for item in api.items(PODS, "default")}
        return all(found.values()) and {name: answer["status"] == "True" for name, answer in found.items()}

    scheduled = eventually(answers)
    assert scheduled == {name: would_take(spec, nodes[node]) for name, (node, spec) in cases.items()}
    assert 50 < sum(scheduled.values()) < 350
