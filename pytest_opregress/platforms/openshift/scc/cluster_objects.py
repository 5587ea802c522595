"""A cluster's SCCs, who may use them, and the namespace ranges that they draw on."""

import zlib
from dataclasses import dataclass
from typing import Literal

from pytest_opregress.cluster.admission_hooks import AS_A_CONTROLLER, CONTROLLERS_USER, Consent, Denial, Hook, writes_of
from pytest_opregress.cluster.platform import PlatformHost
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.crds import create_at_once
from pytest_opregress.kube.errors import ApiError
from pytest_opregress.kube.objects import ACCOUNT_PREFIX, Object, annotations_of, dig, name_of, with_annotations
from pytest_opregress.kube.resources import ACCESS_REVIEWS, NAMESPACES, Resource
from pytest_opregress.platforms.openshift.release import release_of
from pytest_opregress.platforms.openshift.scc import defaults
from pytest_opregress.platforms.openshift.scc.defaulting import BLOCKS, UID_RANGE, range_allocation
from pytest_opregress.platforms.openshift.scc.validation import scc_faults, with_defaults

SCCS = Resource(
    "security.openshift.io/v1", "SecurityContextConstraints", "securitycontextconstraints", False, short_names=("scc",)
)


def install_sccs(host: PlatformHost) -> None:
    """Add the default SCCs, their RBAC and the namespace ranges. The SCC kind must be served already."""
    client, api = host.client, host.client.api
    host.add_hook(Hook("scc-defaults", writes_of(SCCS.group, SCCS.plural), _complete_scc))
    host.add_hook(Hook("namespace-ranges", writes_of("", NAMESPACES.plural), _allocate_ranges))
    # The server learns of its webhooks in order, so the last one shows that both are in force.
    client.round_trips.require(lambda: _are_ranges_allocated(api), "the namespace ranges of OpenShift")
    for namespace in api.items(NAMESPACES):
        api.patch(NAMESPACES, namespace, {})
    release = release_of(client.version)
    for scc in defaults.default_sccs(release):
        create_at_once(api, SCCS, scc)
    for right in defaults.default_rights(release):
        api.create(Resource(right["apiVersion"], right["kind"], f"{right['kind'].lower()}s", False), right)


def _complete_scc(request: Object) -> Consent | Denial:
    scc = with_defaults(request["object"])
    if faults := scc_faults(scc):
        return Denial(f'{SCCS.kind} "{name_of(scc)}" is invalid: {", ".join(faults)}', code=422)
    return Consent(scc)


def _allocate_ranges(request: Object) -> Consent:
    """The block of ids is derived from the namespace's name, so a refusal reads the same on every run."""
    namespace = request["object"]
    if UID_RANGE in annotations_of(namespace):
        return Consent()
    # The first block is left out, since manifests that were copied from a cluster can name its first id.
    block = 1 + zlib.crc32((request.get("name") or request["uid"]).encode()) % (BLOCKS - 1)
    return Consent(with_annotations(namespace, range_allocation(block)))


def _are_ranges_allocated(api: Api) -> bool:
    try:
        probe = api.create(NAMESPACES, {"metadata": {"generateName": "probe-"}}, dryRun="All")
    except ApiError:
        return False
    return UID_RANGE in annotations_of(probe)


@dataclass(frozen=True)
class SccUser:
    name: str
    groups: tuple[str, ...]

    @classmethod
    def of_account(cls, namespace: str, account: str) -> "SccUser":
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
        self.account = SccUser.of_account(self._namespace, account) if account else None
        user = request["userInfo"]
        # A real controller has no SCC beyond those that every ServiceAccount has.
        is_controller = (
            user["username"] == CONTROLLERS_USER or dig(request, "options", "fieldManager") == AS_A_CONTROLLER
        )
        self.requester = None if is_controller else SccUser(user["username"], tuple(user.get("groups") or ()))

    def grantee(self, scc: Object) -> Literal["serviceaccount", "user"] | None:
        if self._may_use(self.account, scc):
            return "serviceaccount"
        return "user" if self._may_use(self.requester, scc) else None

    def is_the_accounts(self, scc: Object) -> bool:
        return self._may_use(self.account, scc)

    def _may_use(self, subject: SccUser | None, scc: Object) -> bool:
        if subject is None:
            return False
        if subject.is_listed_in(scc):
            return True
        review = self._api.create(ACCESS_REVIEWS, {"spec": subject.asks_to_use(name_of(scc), self._namespace)})
        return bool(dig(review, "status", "allowed"))
