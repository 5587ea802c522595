"""Leaves out what would have the API server call a pod that has no network."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from pytest_opregress.kube.objects import Object, dig, maps, name_of, title_of
from pytest_opregress.sources.manifests import Rendered

_WHY = "nothing can answer it on embedded"


def leave_out(objects: list[Object]) -> Rendered:
    rendered = Rendered()
    for obj in objects:
        if obj["kind"] == "APIService" and dig(obj, "spec", "service"):
            rendered.notes.append(f"not exercised: {title_of(obj)}; {_WHY}")
        else:
            rendered.notes += _disarm(obj)
            rendered.objects.append(obj)
    return rendered


def _disarm(obj: Object) -> Iterator[str]:
    if obj["kind"] in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"):
        hooks = maps(obj, "webhooks")
        obj["webhooks"] = [hook for hook in hooks if _is_local(hook)]
        if names := [str(hook.get("name")) for hook in hooks if not _is_local(hook)]:
            yield f"not exercised: {title_of(obj)} ({', '.join(names)}); {_WHY}"
    elif obj["kind"] == "CustomResourceDefinition":
        conversion = dig(obj, "spec", "conversion")
        if dig(conversion, "strategy") == "Webhook" and not _is_local(conversion.get("webhook")):
            del obj["spec"]["conversion"]
            yield f"not exercised: the conversion webhook of {name_of(obj)}; {_WHY}"
    elif (obj["apiVersion"], obj["kind"]) == ("v1", "Service") and dig(obj, "spec", "clusterIP") not in (
        None,
        "",
        "None",
    ):
        obj["spec"].pop("clusterIPs", None)
        yield f"left out the clusterIP {obj['spec'].pop('clusterIP')} of {title_of(obj)}: embedded has another range"


def _is_local(hook: Object | None) -> bool:
    """A webhook on loopback can be served by the test itself."""
    try:
        return urlsplit(str(dig(hook, "clientConfig", "url"))).hostname in ("127.0.0.1", "localhost")
    except ValueError:
        return False
