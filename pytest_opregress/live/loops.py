"""Finds out what an operator's loop does to its object."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pytest_opregress.checks.workloads import Workload
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.watch import Watch
from pytest_opregress.processes.waiting import wait_until
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import Finding
from pytest_opregress.verdict.allowances import Allowances, with_hint
from pytest_opregress.verdict.work import Loop

MOST_WATCHED = 3  # loops
_WRITES_WATCHED = 3
_BOOKKEEPING = ("metadata.resourceVersion", "metadata.generation", "metadata.managedFields")


def loop_findings(api: Api, loops: list[tuple[Loop, Workload]], allowances: Allowances) -> Iterator[Finding]:
    for number, (loop, operator) in enumerate(loops):
        brief = f"it writes {loop.key} again and again"
        rate = f"{loop.writer} wrote it {len(loop.writes)} times, once every {loop.period:.2g}s, and never came to rest"
        finding = Finding(
            Cause.LOOPING,
            str(loop.key),
            rate,
            (_effect(api, loop),) if number < MOST_WATCHED else (),
            "write it only when it differs from what is there",
            operator.title,
            gist=frozenset([str(loop.key)]),
            brief=brief,
            objects=(operator.object,),
        )
        yield with_hint(finding, allowances.remedy(Cause.LOOPING, str(loop.key)))


def _effect(api: Api, loop: Loop) -> str:
    """The audit log holds no content, so the next few writes are watched. No value is shown, as it may be secret."""
    versions: list[Object | None] = []
    key = loop.key
    watch = Watch(
        api,
        key.resource,
        lambda obj, is_gone: versions.append(None if is_gone else obj),
        namespace=key.namespace,
        name=key.name,
    )
    wait_until(lambda: watch.is_following, 5)
    wait_until(lambda: len(versions) > _WRITES_WATCHED, max(loop.period * _WRITES_WATCHED, 1))
    watch.stop()
    if None in versions:
        return "it is deleted and made again"
    paths = dict.fromkeys(path for old, new in pairwise(versions) for path in _changed_paths(old, new, ""))
    return f"what keeps changing: {', '.join(list(paths)[:8])}" if paths else "its latest writes changed nothing"


def _changed_paths(old: Any, new: Any, path: str) -> Iterator[str]:
    if old == new or path in _BOOKKEEPING:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _changed_paths(old.get(key), new.get(key), f"{path}.{key}".removeprefix("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _changed_paths(*pair, f"{path}[{index}]")
    else:
        yield path
