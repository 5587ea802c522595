"""Who may use an SCC."""

from dataclasses import dataclass
from typing import Literal

from pytest_opregress.cluster.admission_hooks import AS_A_CONTROLLER, CONTROLLERS_USER
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import ACCOUNT_PREFIX, Object, dig, name_of
from pytest_opregress.kube.resources import Resource
from pytest_opregress.platforms.openshift.scc_objects import SCCS

_REVIEWS = Resource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", namespaced=False)


@dataclass(frozen=True)
class Subject:
    name: str
    groups: tuple[str, ...]

    @classmethod
    def of_account(cls, namespace: str, account: str) -> "Subject":
        groups = ("system:serviceaccounts", f"system:serviceaccounts:{namespace}", "system:authenticated")
        return cls(f"{ACCOUNT_PREFIX}{namespace}:{account}", groups)

    @property
    def is_account(self) -> bool:
        return self.name.startswith(ACCOUNT_PREFIX)

    def is_listed_in(self, scc: Object) -> bool:
        return self.name in (scc.get("users") or ()) or bool(set(self.groups) & set(scc.get("groups") or ()))

    def asks_to_use(self, scc: str, namespace: str) -> Object:
        """The spec of an access review."""
        asked = {"namespace": namespace, "verb": "use", "group": SCCS.group, "resource": SCCS.plural}
        return {"user": self.name, "groups": self.groups, "resourceAttributes": asked | {"name": scc}}


class Grants:
    """The rights behind one request for a pod: its ServiceAccount's and the requester's."""

    def __init__(self, api: Api, request: Object) -> None:
        self._api, self._namespace = api, request["namespace"]
        account = dig(request, "object", "spec", "serviceAccountName")
        self.account = Subject.of_account(self._namespace, account) if account else None
        user = request["userInfo"]
        # A real controller has no SCC beyond those that every ServiceAccount has.
        is_controller = (
            user["username"] == CONTROLLERS_USER or dig(request, "options", "fieldManager") == AS_A_CONTROLLER
        )
        self.requester = None if is_controller else Subject(user["username"], tuple(user.get("groups") or ()))

    def grantee(self, scc: Object) -> Literal["serviceaccount", "user"] | None:
        if self._may_use(self.account, scc):
            return "serviceaccount"
        return "user" if self._may_use(self.requester, scc) else None

    def is_the_accounts(self, scc: Object) -> bool:
        return self._may_use(self.account, scc)

    def _may_use(self, subject: Subject | None, scc: Object) -> bool:
        if subject is None:
            return False
        if subject.is_listed_in(scc):
            return True
        review = self._api.create(_REVIEWS, {"spec": subject.asks_to_use(name_of(scc), self._namespace)})
        return bool(dig(review, "status", "allowed"))
