"""The rules of NetworkPolicies, as Kubernetes' documentation states them."""

import random

import pytest
from builders import network_policy, pod

from pytest_opregress.kube.network_policies import Peer, blocked_ports, blocking

PORTS = {"ports": [{"name": "sql", "containerPort": 5432}]}
DB = Peer("10.0.0.1", pod("db", namespace="a", container=PORTS), {"team": "a"})
WEB = Peer("10.0.0.2", pod("web", namespace="a"), {"team": "a"})
FOREIGN_WEB = Peer("10.0.1.2", pod("web", namespace="b"), {"team": "b"})
FOREIGN_JOB = Peer("10.0.1.3", pod("job", namespace="b"), {"team": "b"})
ON_THE_HOST = Peer("10.1.0.9", pod("web", namespace="a", hostNetwork=True), {"team": "a"})
SERVER = Peer("10.1.0.1")
SOURCES = {"web": WEB, "foreign-web": FOREIGN_WEB, "foreign-job": FOREIGN_JOB, "host": ON_THE_HOST, "server": SERVER}
IS_WEB, IN_B = {"podSelector": {"matchLabels": {"app": "web"}}}, {"namespaceSelector": {"matchLabels": {"team": "b"}}}


def into_db(*rules):
    return network_policy("in", "db", "a", ingress=list(rules))


def who_gets_in(*policies, protocol="TCP", port=5432):
    return {name for name, source in SOURCES.items() if not blocking(policies, source, DB, protocol, port)}


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        ([], set()),
        ([{}], set(SOURCES)),
        ([{"from": []}], set(SOURCES)),
        ([{"from": [IS_WEB]}], {"web"}),
        ([{"from": [IN_B]}], {"foreign-web", "foreign-job"}),
        ([{"from": [IS_WEB | IN_B]}], {"foreign-web"}),
        ([{"from": [IS_WEB, IN_B]}], {"web", "foreign-web", "foreign-job"}),
        ([{"from": [{"namespaceSelector": {}}]}], {"web", "foreign-web", "foreign-job"}),
        ([{"from": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.0.0.0/16"]}}]}], {"host", "server"}),
        ([{"from": [{"ipBlock": {"cidr": "::/0"}}]}], set()),
        ([{"from": [IS_WEB], "ports": [{"port": 80}]}, {"from": [IN_B]}], {"foreign-web", "foreign-job"}),
    ],
)
def test_peers(rules, allowed):
    assert who_gets_in(into_db(*rules)) == allowed


@pytest.mark.parametrize(
    ("entry", "is_open"),
    [
        *[({"port": 5432}, True), ({"port": 5433}, False), ({"port": "sql"}, True), ({"port": "http"}, False)],
        *[({"port": 5000, "endPort": 5432}, True), ({"port": 5000, "endPort": 5431}, False)],
        *[({"protocol": "TCP"}, True), ({"protocol": "UDP"}, False), ({"protocol": "UDP", "port": 5432}, False)],
    ],
)
def test_ports(entry, is_open):
    assert bool(who_gets_in(into_db({"ports": [entry]}))) is is_open


def test_policies_add_up_and_both_ends_must_agree():
    closed, opened = into_db(), into_db({"from": [IS_WEB]})
    assert who_gets_in(closed, opened) == who_gets_in(opened, closed) == {"web"}
    silent = network_policy("out", None, "a", egress=[])
    assert blocking([opened, silent], WEB, DB, "TCP", 5432) == [silent]
    assert who_gets_in(silent) == set(SOURCES) - {"web"}


def test_a_policy_isolates_only_its_own_pods_and_directions_and_never_a_pod_from_itself():
    assert who_gets_in(network_policy("in", "db", "b", ingress=[])) == set(SOURCES)
    assert who_gets_in(network_policy("in", "cache", "a", ingress=[])) == set(SOURCES)
    assert not blocking([into_db()], DB, WEB, "TCP", 80)
    assert not blocking([into_db()], DB, DB, "TCP", 5432)


def test_an_unknown_address_is_in_any_block():
    assert not blocking([into_db({"from": [{"ipBlock": {"cidr": "172.16.0.0/28"}}]})], Peer(None), DB, "TCP", 1)
    assert blocking([into_db({"from": [{"namespaceSelector": {}}]})], Peer(None), DB, "TCP", 1)


@pytest.mark.parametrize("seed", range(30))
def test_the_blocked_ranges_hold_exactly_the_blocked_ports(seed):
    chance = random.Random(seed)
    target = Peer("10.0.0.1", pod("db", namespace="a", container={"ports": [{"name": "n", "containerPort": 17}]}))

    def rules():
        first = chance.randint(1, 45)
        entries = [{"port": first}, {"port": first, "endPort": first + chance.randint(0, 9)}, {"port": "n"}]
        return [{"ports": chance.sample(entries, chance.randint(0, 2))} for _ in range(chance.randint(1, 3))]

    policies = [into_db(*rules()), network_policy("out", "web", "a", egress=rules())]
    found = [port for ports in blocked_ports(policies, WEB, target, "TCP", 40) for port in ports]
    assert found == [port for port in range(1, 40) if blocking(policies, WEB, target, "TCP", port)]


def test_the_api_server_may_have_a_second_address_and_labels_for_the_host_network():
    server = Peer("198.19.0.1", alias="10.250.0.1", host_labels={"host": ""})
    peers = {
        "private": {"ipBlock": {"cidr": "10.0.0.0/8"}},
        "internet": {"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}},
        "host": {"namespaceSelector": {"matchLabels": {"host": ""}}},
        "any pod": {"namespaceSelector": {}},
    }
    allowed = {name for name, peer in peers.items() if not blocking([into_db({"from": [peer]})], server, DB, "TCP", 1)}
    assert allowed == {"private", "host"}
