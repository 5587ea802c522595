"""The ServiceAccount tokens of simulated pods."""

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, name_of, namespace_of, uid_of
from pytest_opregress.kube.resources import SERVICE_ACCOUNTS

TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_A_DAY = 86400  # It is never renewed, and no step can last longer.


def request_token(api: Api, pod: Object, audience: str = "") -> str:
    bound_to = {"apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": uid_of(pod)}
    spec = {"boundObjectRef": bound_to, "expirationSeconds": _A_DAY, "audiences": [audience] if audience else []}
    path = SERVICE_ACCOUNTS.path(namespace_of(pod), pod["spec"]["serviceAccountName"], "token")
    return str(api.json("POST", path, {"spec": spec})["status"]["token"])


def is_token_mount(mount: Object) -> bool:
    return bool(mount["mountPath"].rstrip("/") == TOKEN_PATH)
