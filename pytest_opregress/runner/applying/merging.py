"""The merge patch that brings a live object in line with its manifest."""

from typing import Any

from pytest_opregress.kube.objects import Object, dig


def update_patch(previous: Object, wanted: Object, live: Object) -> Object:
    """As `kubectl apply` does: drop what the last manifest had and this one lacks, and keep what others added."""
    patch = _three_way(previous, wanted, live)
    for field in ("strategy", "updateStrategy"):
        # The server filled this in for the old type, and refuses it under the new one.
        if dig(patch, "spec", field, "type") in ("Recreate", "OnDelete"):
            patch["spec"][field].setdefault("rollingUpdate", None)
    return patch


def _three_way(previous: Object, wanted: Object, live: Object) -> Object:
    patch: Object = {}
    for key in previous.keys() - wanted.keys():
        if key in ("labels", "annotations") and isinstance(previous[key], dict):
            patch[key] = dict.fromkeys(previous[key])
        elif key in live:
            patch[key] = None
    for key, value in wanted.items():
        before, now = previous.get(key), live.get(key)
        if isinstance(value, dict) and isinstance(now, dict):
            if inner := _three_way(before if isinstance(before, dict) else {}, value, now):
                patch[key] = inner
        elif (key in previous and before != value) or not _holds(now, value):
            patch[key] = value
    return patch


def _holds(live: Any, wanted: Any) -> bool:
    """Whether the live value is the wanted one, plus the server's defaults."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_holds(live.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(wanted) == len(live) and all(map(_holds, live, wanted))
    return bool(live == wanted)
