"""Puts tests that can share a cluster next to each other, and splits tests into shards."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

import pytest

from pytest_opregress import leaves
from pytest_opregress.audit.request import users_path
from pytest_opregress.backends.interface import PlaneSpec
from pytest_opregress.cluster.forecast import foresee
from pytest_opregress.errors import InputError
from pytest_opregress.plugin import fixture
from pytest_opregress.plugin.collection import ScenarioModule
from pytest_opregress.plugin.settings import as_usage_error
from pytest_opregress.plugin.state import PluginState
from pytest_opregress.programs.versions import Version
from pytest_opregress.text import one_line

BOOT_COST = 3  # When shards are balanced, booting a cluster counts as this many tests.


def arrange(plugin: PluginState, items: list[pytest.Item]) -> None:
    marked = {item: found for item in items if (found := _markers_of(plugin, item))}
    if not plugin.selection.is_exclusive and not plugin.config.pluginmanager.getplugin("session").testsfailed:
        with as_usage_error():
            plugin.selection.check_options([found.variant for found in marked.values()])
    if plugin.settings.audit and plugin.settings.audit.export and not plugin.config.getoption("collectonly"):
        _export_cluster_shapes(plugin, items, plugin.settings.audit.export)
    plugin.selection.to_be_run = [
        item.parent.variant_and_version(item)[0]
        for item in items
        if isinstance(item.parent, ScenarioModule) and not item.get_closest_marker("skip")
    ]
    specs = {item: _plane_spec(plugin, item, marked.get(item)) for item in items}
    keys = {item: spec.key if spec else None for item, spec in specs.items()}
    plugin.plane_specs = {item: spec for item, spec in specs.items() if spec and not item.get_closest_marker("skip")}
    _group(items, keys)
    if plugin.settings.shard:
        index, total = plugin.settings.shard
        groups = [keys[item] or item.nodeid.partition("::")[0] for item in items]
        shards = assign_shards(groups, total)
        dropped = [item for item, group in zip(items, groups, strict=True) if shards[group] != index]
        plugin.is_emptied |= bool(items) and len(dropped) == len(items)
        items[:] = [item for item, group in zip(items, groups, strict=True) if shards[group] == index]
        plugin.config.hook.pytest_deselected(items=dropped)
    if auditor := plugin.selection.auditor:
        auditor.choose(map(_choice, items), is_alone=not hasattr(plugin.config, "workerinput"))


def _choice(item: pytest.Item) -> tuple[Path, Version]:
    assert isinstance(item.parent, ScenarioModule)
    return item.parent.file, item.parent.variant_and_version(item)[1]


def _export_cluster_shapes(plugin: PluginState, items: list[pytest.Item], folder: str) -> None:
    """A cluster shape is written in place of being run. A shape about behaviour must run to have something to write."""
    from pytest_opregress.audit import export

    assert plugin.selection.auditor
    shapes = {item: plugin.selection.auditor.shapes[_choice(item)[0]] for item in items}
    exported = {item: composed for item, composed in shapes.items() if not composed.shape.is_about_behaviour}
    if exported:
        with as_usage_error():
            written = export.shapes(exported.values(), users_path(folder))
        plugin.closing_lines.append(f"wrote {len(written)} scenario files in {one_line(folder)}")
        items[:] = [item for item in items if item not in exported]
        plugin.is_emptied = not items
        plugin.config.hook.pytest_deselected(items=list(exported))


def _markers_of(plugin: PluginState, item: pytest.Item) -> fixture.MarkerSettings | None:
    try:
        return fixture.read_markers(plugin, item) if fixture.uses_fixture(item) else None
    except InputError:  # The error is raised again when the fixture is set up.
        return None


def _plane_spec(plugin: PluginState, item: pytest.Item, marked: fixture.MarkerSettings | None) -> PlaneSpec | None:
    if isinstance(item.parent, ScenarioModule):
        variant, version = item.parent.variant_and_version(item)
        content = variant.content
        cluster = foresee(content.cluster, leaves.platforms()[content.cluster.profile], content.steps)
    elif marked:
        cluster, version = marked.variant.content.cluster, marked.version
    else:
        return None
    return plugin.pool.backend.plane_spec(cluster, leaves.platforms()[cluster.profile], version)


def _group(items: list[pytest.Item], keys: dict[pytest.Item, str | None]) -> None:
    """Sort the tests by cluster. Tests without one keep their places; a Python test stays in its module or class."""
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
    """Map each group to a shard, from 1: the largest group first, to the emptiest shard, whatever the input's order."""
    loads = dict.fromkeys(range(1, total + 1), 0)
    shards = {}
    for group, size in sorted(Counter(groups).items(), key=lambda entry: (-entry[1], entry[0])):
        shards[group] = min(loads, key=lambda shard: loads[shard])
        loads[shards[group]] += size + BOOT_COST
    return shards
