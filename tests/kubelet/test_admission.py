"""What a simulated node admits, where a real node cannot be made to show it: other versions, pressure, and order."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from builders import TOLERATE_ALL, pod
from fakes import stored

from pytest_opregress.checks.start_failures import foreseen_refusals
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.kube.image_names import image_name_fault
from pytest_opregress.kube.pod_rules import root_fault
from pytest_opregress.kubelet.admission import BoundPod, NodeAdmission
from pytest_opregress.kubelet.coverage import Coverage

SCHEDULED = {"conditions": [{"type": "PodScheduled", "status": "True"}]}
CRITICAL = {"priority": 2_000_000_000}


class Node:
    def __init__(self, minor=34, os="linux", pressures=(), taints=(), **allocatable):
        status = {
            "allocatable": {"cpu": "4", "pods": "110", **allocatable},
            "conditions": [{"type": f"{name}Pressure", "status": "True"} for name in pressures],
            "nodeInfo": {"kubeletVersion": f"v1.{minor}.0", "operatingSystem": os},
        }
        self.object = {"metadata": {"name": "n"}, "spec": {"taints": list(taints)}, "status": status}
        self.reads, self.admission = 0, NodeAdmission(os, self._read)

    def _read(self):
        self.reads += 1
        return self.object

    def arrive(self, status=None, ends_at_once=False, cpu=None, **spec):
        container = {"resources": {"requests": {"cpu": cpu}}} if cpu else None
        obj = stored(pod("a", **{"container": container, **spec}), **(status or {}))
        self.admission.arrive(bound := BoundPod(lambda: obj, ends_at_once))
        return bound

    def admit(self, *arguments, **spec):
        self.admission.decide(bound := self.arrive(*arguments, **spec))
        return bound

    def answer(self, *arguments, **spec):
        refusal = self.admit(*arguments, **spec).refusal
        return refusal and f"{refusal.reason}: {refusal.prefix}{refusal.message}"


def sysctl(name):
    return {"securityContext": {"sysctls": [{"name": name, "value": "1"}]}}


@pytest.mark.parametrize(
    ("name", "since"),
    [("ip_unprivileged_port_start", 22), ("ip_local_reserved_ports", 27), ("tcp_fin_timeout", 29), ("tcp_rmem", 32)],
)
def test_a_sysctl_is_safe_from_its_release_on(name, since):
    before, after = (Node(minor).answer(SCHEDULED, **sysctl(f"net.ipv4.{name}")) for minor in (since - 1, since))
    assert (before.startswith("SysctlForbidden"), after) == (True, None)


@pytest.mark.parametrize(
    ("node", "spec", "answer"),
    [
        ({"minor": 22}, sysctl("kernel.sem"), 'SysctlForbidden: Pod forbidden sysctl: "kernel.sem" not whitelisted'),
        ({"minor": 25}, sysctl("kernel.shm_rmid_forced") | {"hostIPC": True}, "not allowed with host ipc enabled"),
        ({"minor": 25}, sysctl("net.ipv4.tcp_syncookies") | {"hostNetwork": True}, "with host net enabled"),
        ({"minor": 25}, sysctl("net/ipv4/tcp_syncookies") | {"hostIPC": True}, None),
        ({"os": "windows"}, sysctl("net.ipv4.tcp_syncookies"), "not allowlisted"),
        ({"os": "windows"}, {"resources": {"limits": {"cpu": "1"}}}, "are not supported on Windows"),
        ({"minor": 22}, {"labels": {"kubernetes.io/os": "windows"}}, None),
        ({"minor": 30}, {"nodeSelector": {"a": "b"}}, "Pod was rejected: Predicate NodeAffinity failed"),
        ({"taints": [{"key": "a", "effect": "NoExecute"}]}, {}, "node(s) had taints that the pod didn't tolerate"),
        ({"taints": [{"key": "a", "effect": "NoExecute"}], "minor": 23}, {}, None),
        ({"taints": [{"key": "a", "effect": "NoSchedule"}]}, {}, None),
        ({"pods": "0"}, {"cpu": "5"}, "enough resource: pods, requested: 1, used: 0, capacity: 0"),
        ({}, {"cpu": "5", "nodeSelector": {"a": "b"}}, "cpu, requested: 5000, used: 0, capacity: 4000"),
        ({}, {"cpu": "5", "nodeSelector": {"a": "b"}, **CRITICAL}, "node affinity/selector"),
    ],
)
def test_a_pod_that_names_its_node(node, spec, answer):
    actual = Node(**node).answer(**spec)
    assert actual.endswith(answer) if answer else actual is None


@pytest.mark.parametrize(
    ("pressures", "status", "spec", "named"),
    [
        (["Disk"], {}, {}, "DiskPressure"),
        (["PID"], SCHEDULED, {"tolerations": TOLERATE_ALL}, "PIDPressure"),
        (["Disk"], SCHEDULED, sysctl("net.ipv4.tcp_syncookies"), None),
        (["Disk"], {}, CRITICAL, None),
        (["Disk"], SCHEDULED | {"startTime": "earlier"}, {"tolerations": TOLERATE_ALL}, None),
        (["Memory"], {"qosClass": "BestEffort"}, {}, "MemoryPressure"),
        (["Memory"], {"qosClass": "BestEffort"}, {"tolerations": TOLERATE_ALL}, None),
        (["Memory"], {"qosClass": "Burstable"}, {}, None),
        (["Memory", "Disk"], {"qosClass": "Burstable"}, {}, "MemoryPressure DiskPressure"),
    ],
)
def test_a_node_under_pressure(pressures, status, spec, named):
    expected = named and f"Evicted: Pod was rejected: The node had condition: [{named}]. "
    assert Node(pressures=pressures).answer(status, **spec) == expected


def test_scheduled_pods_take_room_but_are_never_refused_it_and_cost_no_request():
    node = Node()
    assert ([node.answer(SCHEDULED, cpu="3") for _ in range(2)], node.reads) == ([None, None], 0)
    assert node.answer(cpu="1m").endswith("used: 6000, capacity: 4000")


@pytest.mark.parametrize(
    "end",
    [
        lambda node, bound: bound.pod["metadata"].update(deletionTimestamp="now"),
        lambda node, bound: bound.pod["status"].update(phase="Succeeded"),
        lambda node, bound: node.admission.leave(bound),
    ],
)
def test_room_and_ports_are_free_as_soon_as_a_pod_is_ending(end):
    node, port = Node(pods="2"), {"container": {"ports": [{"hostPort": 80}]}}
    holders = [node.admit(cpu="4"), node.admit(**port)]
    assert node.answer()
    for holder in holders:
        end(node, holder)
    assert (node.answer(**port), node.answer(cpu="4")) == (None, None)


def test_refused_and_finished_pods_hold_no_room_and_a_resize_counts():
    node = Node()
    assert node.answer(SCHEDULED, cpu="4", **sysctl("kernel.sem"))
    assert node.answer(ends_at_once=True, cpu="4") is None
    holder = node.admit(cpu="4")
    assert (holder.refusal, bool(node.answer(cpu="1"))) == (None, True)
    holder.pod["metadata"]["generation"] = 2
    holder.pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "3"
    assert node.answer(cpu="1") is None


@pytest.mark.parametrize("seed", range(10))
def test_the_order_of_arrival_decides_whichever_thread_asks_first(seed):
    chance, node, free, expected = random.Random(seed), Node(cpu="40"), 40, []
    sizes = [chance.randint(1, 9) for _ in range(30)]
    for size in sizes:
        expected.append(size <= free)
        free -= size * expected[-1]
    pods = [node.arrive(cpu=str(size)) for size in sizes]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(node.admission.decide, chance.sample(pods, len(pods))))
    assert [bound.refusal is None for bound in pods] == expected


@pytest.mark.parametrize(("cpu", "lost"), [("1", [2]), ("2", [1]), ("3", [1, 2]), ("4", [0]), ("5", [0, 2]), ("8", [])])
def test_a_critical_pod_preempts_as_little_as_it_can(cpu, lost):
    node, sizes = Node(cpu="8"), [("Guaranteed", "4"), ("Burstable", "2"), ("Burstable", "1")]
    pods = [node.admit({"qosClass": quality}, cpu=size) for quality, size in sizes]
    pods.append(node.admit(cpu="1", **CRITICAL))
    assert bool(node.answer(cpu=cpu, **CRITICAL)) == (not lost)
    assert [index for index, bound in enumerate(pods) if bound.refusal] == lost


@pytest.mark.parametrize(
    ("own", "image_user", "is_refused"),
    [
        ({"windowsOptions": {"runAsUserName": "containerADMINISTRATOR"}}, None, True),
        ({}, "ContainerAdministrator", True),
        ({"windowsOptions": {"runAsUserName": "ContainerUser"}}, "ContainerAdministrator", False),
        ({"runAsUser": 0}, "app", False),
    ],
)
def test_root_on_windows_is_a_name(own, image_user, is_refused):
    obj = stored(pod("a", securityContext={"runAsNonRoot": True, **own}))
    assert bool(root_fault(obj, obj["spec"]["containers"][0], image_user, "windows")) == is_refused


@pytest.mark.parametrize(
    "name",
    ["a", "Host/a", "localhost:5000/a__b/c--d:V_1.0", "[::1]:5/a", "a:1@sha512:" + "f" * 128, "a.b/" + "c" * 255],
)
def test_valid_image_names(name):
    assert image_name_fault(name) is None


@pytest.mark.parametrize(
    "name",
    [
        *("a:", ":1", "/a", "a//b", "a___b", "a:1:2", "a:-1", "a:1+2", "a:é", "a\n", "${IMAGE}", "a.b/C", "a.b:x/c"),
        *("a:" + "1" * 129, "a.b/" + "c" * 256, "a@sha256:" + "F" * 64, "a@md5:" + "f" * 32, "a@sha256:abc"),
    ],
)
def test_invalid_image_names(name):
    assert "couldn't parse image name" in image_name_fault(name)


def test_a_pod_to_come_is_refused_only_if_every_node_would_refuse_it():
    obj, old, new = stored(pod("a", **sysctl("net.ipv4.tcp_rmem"))), Node(31).object, Node(32).object
    assert [len(list(foreseen_refusals(obj, nodes))) for nodes in ([old], [old, new], [])] == [1, 0, 0]


def test_what_only_a_machine_can_decide_is_noted(tmp_path):
    security = {"seccompProfile": {"type": "Localhost"}, "appArmorProfile": {"type": "Localhost"}}
    coverage = Coverage((), ImagePlan({}, tmp_path, {}))
    coverage.observe(pod("a", securityContext=security, hostUsers=False))
    (note,) = coverage.notes()
    assert note.text == "the AppArmor profile, Localhost seccomp profile, image and user namespace of pod/a"
