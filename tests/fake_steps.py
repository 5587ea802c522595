"""The context of a step on a `FakeCluster`, for quick tests of what steps send. Nothing in it needs waiting for."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

from pytest_opregress import ExpectationFailed, leaves
from pytest_opregress.backends.interface import Cluster
from pytest_opregress.cluster.addons import Addons
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.kube.client import Discovery
from pytest_opregress.live.context import Releases, StepContext
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.live.writer import Writer
from pytest_opregress.programs.versions import Version


def step_context(fake):
    def look_once(goal, symptom):
        if findings := goal.check(None):
            raise ExpectationFailed(findings)

    client = SimpleNamespace(api=fake.api, discovery=Discovery(fake.api), round_trips=Mock(), version=Version(34))
    request = SimpleNamespace(images=ImagePlan({}, Path(), {}), platform=leaves.platforms()["kubernetes"])
    cluster = Mock(client=client, request=request, adapt=lambda objects, _: objects, scopes=lambda _: [])
    cluster.visible = lambda items, _: items
    cluster.made_namespaces, cluster.make_namespace = set(), partial(Cluster.make_namespace, cluster)
    draft, waiter = ResultDraft(), SimpleNamespace(wait=look_once)
    writer = Writer(cluster, None, draft)
    return StepContext(cluster, None, draft, waiter, writer, Addons((), None), Releases(), None, fake.home, timeout=1)
