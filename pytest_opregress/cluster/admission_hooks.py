"""A platform's admission plugins, which run here as webhooks."""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from pytest_opregress.kube.objects import Object

DOMAIN = "platform.opregress.test"
WARNING_PREFIX = "opregress: "
# On embedded this one user, with every right, stands for the accounts of all controllers.
CONTROLLERS_USER = "opregress-controllers"
AS_A_CONTROLLER = "opregress-as-a-controller"  # the field manager of a dry run that must not have an admin's rights
_DENIED = re.compile(rf'admission webhook "[^"]*\.{re.escape(DOMAIN)}" denied the request: ')
_REMARKS = re.compile(r" \(\(in short: (.*?) \|\| hint: (.*?)\)\)")


@dataclass(frozen=True)
class Denial:
    message: str  # in the platform's own words
    brief: str = ""
    hint: str = ""
    code: int = 403

    def __str__(self) -> str:
        """A message is all that comes back through the API server, a controller or an installer."""
        return f"{self.message} ((in short: {self.brief} || hint: {self.hint}))" if self.hint else self.message

    @classmethod
    def read(cls, text: str) -> "Denial":
        """Any refusal's text, with a hook's put back into the platform's words."""
        remarks = _REMARKS.search(text)
        brief, hint = remarks.groups() if remarks else ("", "")
        return cls(_DENIED.sub("", _REMARKS.sub("", text)), brief, hint)


@dataclass(frozen=True)
class Consent:
    changed: Object | None = None  # the whole object, as it should be stored
    warning: str = ""


@dataclass(frozen=True)
class Hook:
    """A `Platform` gives it to its host."""

    name: str
    rule: Object
    decide: Callable[[Object], Consent | Denial]  # It is given the request of an AdmissionReview.
    is_mutating: bool = True
    skipped_namespaces: tuple[str, ...] = ()


def writes_of(group: str, *resources: str) -> Object:
    """A hook's rule."""
    return {"apiGroups": [group], "apiVersions": ["v1"], "resources": resources, "operations": ["CREATE", "UPDATE"]}


def review(hook: Hook, question: Object) -> Object:
    """An AdmissionReview goes in, and one comes out."""
    request = question["request"]
    answer = hook.decide(request)
    response: Object = {"uid": request["uid"], "allowed": isinstance(answer, Consent)}
    if isinstance(answer, Denial):
        response["status"] = {"code": answer.code, "message": str(answer)}
    else:
        if answer.warning:
            response["warnings"] = [WARNING_PREFIX + answer.warning]
        if answer.changed and (patch := _patch(request["object"], answer.changed)):
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}
    return {"apiVersion": question["apiVersion"], "kind": "AdmissionReview", "response": response}


def _patch(before: Object, after: Object) -> list[Object]:
    changed = [key for key in after if key not in before or before[key] != after[key]]
    return [{"op": "add", "path": f"/{key}", "value": after[key]} for key in changed]
