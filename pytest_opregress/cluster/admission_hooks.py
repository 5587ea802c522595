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
        """Pack the brief and the hint into the message, since only that survives a controller or an installer."""
        return f"{self.message} ((in short: {self.brief} || hint: {self.hint}))" if self.hint else self.message

    @classmethod
    def read(cls, text: str) -> "Denial":
        """Parse the text of any refusal. A hook's refusal loses the webhook prefix, leaving the platform's words."""
        remarks = _REMARKS.search(text)
        brief, hint = remarks.groups() if remarks else ("", "")
        return cls(_DENIED.sub("", _REMARKS.sub("", text)), brief, hint)


@dataclass(frozen=True)
class Consent:
    changed: Object | None = None  # the whole object, as it should be stored
    warning: str = ""


@dataclass(frozen=True)
class Hook:
    """One admission webhook, which a `Platform` adds to its `PlatformHost`."""

    name: str
    rule: Object
    decide: Callable[[Object], Consent | Denial]  # takes the `request` of an AdmissionReview
    is_mutating: bool = True
    skipped_namespaces: tuple[str, ...] = ()


def writes_of(group: str, *resources: str) -> Object:
    """Return a webhook rule that matches the creation and update of these resources."""
    return {"apiGroups": [group], "apiVersions": ["v1"], "resources": resources, "operations": ["CREATE", "UPDATE"]}


def review(hook: Hook, question: Object) -> Object:
    """Answer an AdmissionReview with the hook's decision."""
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
