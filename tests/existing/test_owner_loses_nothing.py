"""Random owners, adoptions, kills and failed requests, thrown at the guard and the cleanup."""

import copy
import random
from contextlib import suppress

import pytest
import urllib3
from builders import pod, thing, workload
from fake_api import FakeCluster, Refusal, reference_to
from fake_runs import FakeRun, definition, no_waiting  # noqa: F401

from pytest_opregress.backends.existing import changes
from pytest_opregress.backends.existing.journal import RUN_LABEL
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import (
    finalizers_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    placed_title_of,
    uid_of,
)
from pytest_opregress.kube.resources import CRDS, NAMESPACES

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_waiting")]

NAMES, PLACES = ("a", "b", "c"), ("shop", "other", "fresh")
OF_A_CLOUD, OF_THE_OPERATOR = "service.cloud.test/resources", "ours.test/cleanup"
DEFINITIONS = [definition("Widget", "ours.test"), definition("Gadget", "ours.test", "Cluster")]


class Killed(BaseException):
    pass


class Story:
    """It knows whose each object really is, which the plugin has to prove."""

    def __init__(self, seed):
        self.random, self.cluster = random.Random(seed), FakeCluster()
        self.theirs = {}  # the content of each, by uid
        self.is_run_alive = True
        for name in PLACES[:2]:
            self.keep(self.cluster.create(thing("Namespace", name), "kubectl-create"))
        self.keep(self.cluster.create(definition("Thing", "theirs.test"), "helm"))
        for _ in range(4):
            self.owner_creates()
        self.run = FakeRun(self.cluster, "shop")

    def keep(self, obj):
        self.theirs[uid_of(obj)] = obj.get("data")

    def anything(self):
        choose = self.random.choice
        name, place = choose(NAMES), choose(PLACES)
        made = choose(
            [
                thing("ConfigMap", name, namespace=place),
                thing("Secret", name, namespace=place),
                pod(name, {"app": choose(NAMES)}, place),
                workload("ReplicaSet", name, place),
                thing("Thing", name, "theirs.test/v1", namespace=place),
                thing("Widget", name, "ours.test/v1", namespace=place),
                thing("Gadget", name, "ours.test/v1"),
                thing("Namespace", "fresh"),
                *DEFINITIONS,
            ]
        )
        return copy.deepcopy(made) | {"data": {"value": str(self.random.random())}}

    def one_of(self, is_theirs=None):
        found = [
            obj
            for uid, obj in self.cluster.objects.items()
            if is_theirs in (None, uid in self.theirs) and "data" in obj and name_of(obj) != "journal"
        ]
        return self.random.choice(found) if found else None

    def can_own(self, owner, obj):
        """Nothing here makes a Secret hang on a built-in kind, which is where the plugin does not look for one."""
        is_in_reach = owner and obj and owner is not obj and namespace_of(owner) in ("", namespace_of(obj))
        is_sought = is_in_reach and (obj["kind"] != "Secret" or owner["apiVersion"].endswith(".test/v1"))
        return is_sought and not self.is_doomed(owner) and not NAMESPACES.is_kind_of(owner)

    def is_doomed(self, obj, depth=5):
        """Its deletion, or an owner's, was ordered while that was still the test's."""
        owners = [self.cluster.objects[item["uid"]] for item in owners_of(obj) if item["uid"] in self.cluster.objects]
        return is_terminating(obj) or any(depth and self.is_doomed(owner, depth - 1) for owner in owners)

    def is_safe_place(self, obj):
        holders = [self.cluster.find(NAMESPACES, "", namespace_of(obj)), *self.cluster.items(CRDS)]
        return not any(holder and is_terminating(holder) for holder in holders)

    def owner_creates(self):
        with suppress(Refusal):
            if self.is_safe_place(obj := self.anything()):
                self.keep(self.cluster.create(obj, self.random.choice(["kubectl-create", "kubectl", "gitops"])))

    def owner_copies(self):
        """As `kubectl expose` and Helm do, with the labels."""
        if (original := self.one_of(is_theirs=False)) and self.is_safe_place(obj := self.anything()):
            with suppress(Refusal):
                obj["metadata"]["labels"] = labels_of(original)
                self.keep(self.cluster.create(obj, self.random.choice(["kubectl", "Helm"])))

    def owner_takes_over(self, obj=None):
        """While a run lives, only a person's tool tells a takeover from a controller's work."""
        obj = obj or self.one_of(is_theirs=False)
        if not obj or self.is_doomed(obj) or uid_of(obj) in self.theirs or name_of(obj) == "journal":
            return
        is_leftover = not self.is_run_alive and RUN_LABEL in labels_of(obj)
        manager = self.random.choice(["kubectl", "helm", *(["gitops"] if is_leftover else [])])
        self.keep(self.cluster.patch(obj, {"data": {"value": "theirs"}}, manager))

    def owner_replaces(self, obj):
        is_plain = obj["kind"] in ("ConfigMap", "Secret") and not finalizers_of(obj) and name_of(obj) != "journal"
        is_owner = any(
            uid_of(obj) == owner["uid"] for item in self.cluster.objects.values() for owner in owners_of(item)
        )
        if is_plain and not is_owner and uid_of(obj) not in self.theirs and self.is_safe_place(obj):
            self.cluster.delete(obj)
            self.keep(self.cluster.create(thing(obj["kind"], name_of(obj), namespace=namespace_of(obj), data={}), "oc"))

    def operator_makes(self):
        owner, obj = self.one_of(is_theirs=False), self.anything()
        if self.can_own(owner, obj):
            with suppress(Refusal):
                metadata = obj["metadata"] | {"ownerReferences": [reference_to(owner)]}
                self.cluster.create(obj | {"metadata": metadata}, "manager")

    def operator_adopts(self):
        owner, obj = self.one_of(is_theirs=False), self.one_of(is_theirs=True)
        if self.can_own(owner, obj):
            self.cluster.patch(obj, {"metadata": {"ownerReferences": [reference_to(owner)]}}, "manager")

    def operator_copies_the_label(self):
        if obj := self.one_of(is_theirs=True):
            self.cluster.patch(obj, {"metadata": {"labels": {RUN_LABEL: self.run.journal.run}}}, "manager")

    def cloud_adds_a_finalizer(self):
        if (obj := self.one_of(is_theirs=False)) and not is_terminating(obj) and self.random.random() < 0.3:
            self.cluster.patch(obj, {"metadata": {"finalizers": [OF_A_CLOUD]}}, "cloud")

    def test_creates(self):
        if self.cluster.kind_of(obj := self.anything()):
            self.run.create(obj)

    def test_writes(self):
        if obj := self.one_of():
            self.run.patch(obj, {"data": {"value": "ours"}})

    def test_deletes(self):
        if obj := self.one_of():
            self.run.delete(obj)

    def test_borrows(self):
        if (obj := self.one_of(is_theirs=True)) and obj["kind"] == "ConfigMap":
            changes.patch(self.cluster.api, self.run.journal, self.cluster.kind_of(obj), obj, {"data": {"lent": "1"}})

    def disturb(self, failures, kills):
        """Each request may fail before or after it has taken effect, and the owner may get in just ahead of it."""

        def fail():
            if self.random.random() < kills:
                raise Killed
            if self.random.random() < failures:
                raise self.random.choice(
                    [Refusal(429, "TooManyRequests"), Refusal(500, "etcdserver"), urllib3.exceptions.ProtocolError()]
                )

        def before(method, path):
            fail()
            if method == "DELETE" and self.random.random() < 0.2:
                self.cluster.tick()
                for obj in list(self.cluster.objects.values()):
                    if self.cluster.kind_of(obj).path(namespace_of(obj), name_of(obj)) == path:
                        self.interfere(obj)

        self.cluster.before, self.cluster.after = before, lambda method, _: method != "GET" and fail()

    def tell(self):
        of_others = [self.owner_creates, self.owner_copies, self.owner_takes_over]
        of_operator = [self.operator_makes, self.operator_adopts] * 2 + [self.operator_copies_the_label]
        of_test = [self.test_creates] * 8 + [self.test_writes, self.test_deletes, self.test_deletes, self.test_borrows]
        self.disturb(self.random.choice([0, 0.01]), self.random.choice([0, 0.002]))
        self.interfere = self.owner_replaces
        with suppress(Killed, HarnessError):
            for _ in range(40):
                self.act(self.random.choice([*of_others, *of_operator, *of_test, self.cloud_adds_a_finalizer]))
            self.interfere = lambda obj: self.random.choice([self.owner_replaces, self.owner_takes_over])(obj)
            if self.random.random() < 0.5:
                self.run.cleanup().perform()
        self.is_run_alive = False
        for _ in range(2):
            for _ in range(3):
                self.act(self.random.choice(of_others))
            if later := self.run.cleanup_by_the_next_run():
                with suppress(Killed, HarnessError):
                    later.perform()

    def act(self, action):
        self.cluster.tick()
        held = [uid for uid, obj in self.cluster.objects.items() if OF_A_CLOUD in finalizers_of(obj)]
        with suppress(HarnessError, urllib3.exceptions.HTTPError):
            action()
        assert [uid for uid in held if uid not in self.cluster.objects] == []

    def calm_down(self):
        self.disturb(0, 0)
        self.interfere = lambda _: None
        for obj in list(self.cluster.objects.values()):
            if finalizers_of(obj):
                self.cluster.patch(obj, {"metadata": {"finalizers": None}}, "cloud")
        if later := self.run.cleanup_by_the_next_run():
            later.perform()


@pytest.mark.parametrize("batch", range(4))
def test_the_owner_never_loses_an_object_and_the_run_leaves_nothing_labelled(batch):
    for seed in range(batch * 40, batch * 40 + 40):
        story = Story(seed)
        story.tell()
        story.calm_down()
        left = story.cluster.objects
        kept = {uid: left[uid].get("data") for uid in story.theirs if uid in left and not is_terminating(left[uid])}
        assert (seed, kept) == (seed, story.theirs)
        labelled = [obj for uid, obj in left.items() if RUN_LABEL in labels_of(obj) and uid not in story.theirs]
        assert (seed, list(map(placed_title_of, labelled))) == (seed, [])
