"""The locks of leader election. Besides Leases, older libraries use an annotation on a ConfigMap or an Endpoints."""

import json

from pytest_opregress.kube.objects import Object, annotations_of, dig
from pytest_opregress.kube.resources import CONFIG_MAPS, ENDPOINTS

OLDER_LOCKS = (CONFIG_MAPS, ENDPOINTS)
_HOLDER = "control-plane.alpha.kubernetes.io/leader"
_RELEASED = {"holderIdentity": "", "leaseDurationSeconds": 1}  # A leader that steps down writes this.


def is_older_lock(obj: Object) -> bool:
    return _HOLDER in annotations_of(obj)


def is_held(lock: Object) -> bool:
    if is_older_lock(lock):
        return annotations_of(lock)[_HOLDER] != json.dumps(_RELEASED)
    return bool(dig(lock, "spec", "holderIdentity"))


def release_patch(lock: Object) -> Object:
    """A merge patch, which fails if the lock has changed since it was read."""
    metadata = {"resourceVersion": lock["metadata"]["resourceVersion"]}
    if is_older_lock(lock):
        return {"metadata": metadata | {"annotations": {_HOLDER: json.dumps(_RELEASED)}}}
    return {"metadata": metadata, "spec": _RELEASED}
