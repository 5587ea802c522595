"""Small charts and manifest files, written where a test needs them."""

import yaml
from builders import job, thing


def write_objects(file, *objects):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n---\n".join(obj if isinstance(obj, str) else yaml.safe_dump(obj) for obj in objects))
    return file


def chart(folder, *templates, crds=(), values=None, name="demo", **metadata):
    """Each template is an object, or text."""
    write_objects(folder / "Chart.yaml", {"apiVersion": "v2", "name": name, "version": "1.0.0", **metadata})
    write_objects(folder / "values.yaml", values or {})
    write_objects(folder / "templates/all.yaml", *templates)
    if crds:
        write_objects(folder / "crds/all.yaml", *crds)
    return folder


def as_hook(obj, events, **annotations):
    own = {f"helm.sh/hook-{key.replace('_', '-')}": value for key, value in annotations.items()}
    obj["metadata"]["annotations"] = {"helm.sh/hook": events, **own}
    return obj


def hook_job(name, events, **spec):
    return as_hook(job(name, **spec), events)


def told(name="told", **expressions):
    """A ConfigMap that holds the values of these template expressions."""
    lines = [f"  {key}: {{{{ {expression} | toString | quote }}}}" for key, expression in expressions.items()]
    return "\n".join([yaml.safe_dump(thing("ConfigMap", name)) + "data:", *lines])
