"""Puts tests that can share a cluster next to each other, and splits tests into shards."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import pytest

from pytest_opregress.errors import InputError
from pytest_opregress.plugin import fixture
from pytest_opregress.plugin.collection import ScenarioModule
from pytest_opregress.plugin.run import Run
from pytest_opregress.plugin.settings import as_usage_error

BOOT_COST = 3  # in tests


def arrange(run: Run, items: list[pytest.Item]) -> None:
    if not run.choice.is_exclusive and not run.config.pluginmanager.getplugin("session").testsfailed:
        with as_usage_error():
            run.choice.check_options()
    keys = {item: _cluster_key(run, item) for item in items}
    _group(items, keys)
    if run.settings.shard:
        index, total = run.settings.shard
        groups = [keys[item] or item.nodeid.partition("::")[0] for item in items]
        shards = assign_shards(groups, total)
        dropped = [item for item, group in zip(items, groups, strict=True) if shards[group] != index]
        run.is_shard_empty = bool(items) and len(dropped) == len(items)
        items[:] = [item for item, group in zip(items, groups, strict=True) if shards[group] == index]
        run.config.hook.pytest_deselected(items=dropped)


def _cluster_key(run: Run, item: pytest.Item) -> str | None:
    if isinstance(item.parent, ScenarioModule):
        variant, version = item.parent.choice_of(item)
        return run.lab.pool.backend.key(variant.content.cluster, version)
    try:
        wish = fixture.read_markers(run, item) if fixture.uses_fixture(item) else None
    except InputError:
        return None
    return run.lab.pool.backend.key(wish.content.cluster, wish.version) if wish else None


def _group(items: list[pytest.Item], keys: dict[pytest.Item, str | None]) -> None:
    """Other tests keep their places, and a Python test stays within its module or class."""
    places: dict[Hashable, list[int]] = defaultdict(list)
    rank: dict[str | None, int] = {}
    for index, item in enumerate(items):
        if keys[item]:
            places[None if isinstance(item.parent, ScenarioModule) else item.parent].append(index)
            rank.setdefault(keys[item], index)
    for indexes in places.values():
        ordered = sorted((items[index] for index in indexes), key=lambda item: rank[keys[item]])
        for index, item in zip(indexes, ordered, strict=True):
            items[index] = item


def assign_shards(groups: Sequence[str], total: int) -> dict[str, int]:
    """Each group's shard, from 1. The largest go first, each to the emptiest shard; their order does not matter."""
    loads = dict.fromkeys(range(1, total + 1), 0)
    shards = {}
    for group, size in sorted(Counter(groups).items(), key=lambda entry: (-entry[1], entry[0])):
        shards[group] = min(loads, key=loads.__getitem__)
        loads[shards[group]] += size + BOOT_COST
    return shards
