"""Claims, and pods that use them."""

from builders import thing


def claim(name, namespace=None, **spec):
    base = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return thing("PersistentVolumeClaim", name, namespace=namespace, spec=base | spec)


def with_claim(name, **container):
    """The keys of a pod that mounts it at /data."""
    mounts = [{"name": "data", "mountPath": "/data"}]
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    return {"volumes": volumes, "container": {"volumeMounts": mounts, **container}}
