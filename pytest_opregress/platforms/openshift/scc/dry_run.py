"""A dry run of a pod on someone's cluster, judged as a controller's request and not as the user's."""

from collections.abc import Mapping

from pytest_opregress.cluster.platform import ADMISSION_DOUBT
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import NotAllowed, Refused, Unauthorized
from pytest_opregress.kube.objects import (
    ACCOUNT_PREFIX,
    Object,
    annotations_of,
    dig,
    name_of,
    namespace_of,
    with_annotations,
)
from pytest_opregress.kube.resources import PODS, Resource
from pytest_opregress.platforms.openshift.release import release_of
from pytest_opregress.platforms.openshift.scc.admission import CHOSEN_SCC, REQUIRED_SCC, SUBJECT_TYPE, in_trial_order
from pytest_opregress.platforms.openshift.scc.cluster_objects import SCCS, SccUser
from pytest_opregress.platforms.openshift.scc.defaults import default_sccs

# Admission treats the other controllers' accounts alike, so the Job controller's stands for all.
_NAMESPACE, _ACCOUNT = "kube-system", "job-controller"
_AS_THE_CONTROLLER = {"Impersonate-User": f"{ACCOUNT_PREFIX}{_NAMESPACE}:{_ACCOUNT}"}
_IMPERSONATION = {"verb": "impersonate", "resource": "serviceaccounts", "namespace": _NAMESPACE, "name": _ACCOUNT}
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_DRY_RUN = {"dryRun": "All"}
_LOCAL_REVIEWS = Resource("authorization.k8s.io/v1", "LocalSubjectAccessReview", "localsubjectaccessreviews")
_GRANTED_TO_ALL = ("restricted-v2", "restricted-v3")


class ControllerRequests:
    """Dry-runs one test's pods as a controller. It ignores the profile, since any scenario can run on OpenShift."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._can_impersonate: dict[str, bool] = {}  # by namespace

    def dry_run(self, pod: Object) -> Object:
        namespace = namespace_of(pod)
        if namespace not in self._can_impersonate:
            self._can_impersonate[namespace] = self._try_impersonating(namespace)
        if self._can_impersonate[namespace]:
            return self._client.api.json("POST", PODS.path(namespace), pod, query=_DRY_RUN, headers=_AS_THE_CONTROLLER)
        return dry_run_with_accounts_sccs(self._client, pod)

    def _try_impersonating(self, namespace: str) -> bool:
        """A front end may refuse the header, and that must not be taken for a refusal of the pod."""
        creation = {"verb": "create", "resource": PODS.plural, "namespace": namespace}
        try:
            return self._is_allowed(_IMPERSONATION, {}) and self._is_allowed(creation, _AS_THE_CONTROLLER)
        except (NotAllowed, Refused, Unauthorized):
            return False

    def _is_allowed(self, action: Object, headers: Mapping[str, str]) -> bool:
        # A refused write would end the test, and a refused dry run does not.
        review = {"spec": {"resourceAttributes": action}}
        answer = self._client.api.json("POST", _REVIEWS, review, query=_DRY_RUN, headers=headers)
        return bool(dig(answer, "status", "allowed"))


def dry_run_with_accounts_sccs(client: KubeClient, pod: Object) -> Object:
    """The admitted pod. It has ADMISSION_DOUBT if only an SCC of the user's is known to admit it."""
    # A template that was copied from a live pod can have these annotations, which only admission may set.
    pod = with_annotations(pod, {CHOSEN_SCC: None, SUBJECT_TYPE: None})
    admitted = client.api.create(PODS, pod, dryRun="All")
    chosen = annotations_of(admitted).get(CHOSEN_SCC)
    if not chosen or annotations_of(admitted).get(SUBJECT_TYPE) == "serviceaccount":
        return admitted
    release = release_of(client.version)
    account_name = dig(admitted, "spec", "serviceAccountName") or "default"
    account = SccUser.of_account(namespace_of(pod), account_name)
    is_open_to_all = release < 11 and chosen == "restricted"
    if is_open_to_all or _is_granted(client, account, namespace_of(pod), chosen) or _is_listed(client, account, chosen):
        return admitted
    if REQUIRED_SCC not in annotations_of(pod):
        for name in map(name_of, in_trial_order(default_sccs(release), release)):
            if _is_granted(client, account, namespace_of(pod), name) and (found := _dry_run_under(client, pod, name)):
                return found
    doubt = (
        f"it was admitted under the SCC {chosen}, which you may use, and no SCC of its ServiceAccount "
        f"{account_name} is known to admit it"
    )
    return with_annotations(admitted, {ADMISSION_DOUBT: doubt})


def _is_granted(client: KubeClient, account: SccUser, namespace: str, scc: str) -> bool:
    """Whether RBAC lets the account use the SCC. A namespace's administrator may ask that, and an editor may not."""
    review = {"metadata": {"namespace": namespace}, "spec": account.asks_to_use(scc, namespace)}
    try:
        return bool(dig(client.api.create(_LOCAL_REVIEWS, review, dryRun="All"), "status", "allowed"))
    except NotAllowed:
        return scc in _GRANTED_TO_ALL


def _is_listed(client: KubeClient, account: SccUser, scc: str) -> bool:
    try:
        return account.is_listed_in(client.api.get(SCCS, None, scc) or {})
    except NotAllowed:
        return False


def _dry_run_under(client: KubeClient, pod: Object, scc: str) -> Object | None:
    """None if that SCC does not admit the pod, or if OpenShift is older than 4.14 and ignores the annotation."""
    try:
        admitted = client.api.create(PODS, with_annotations(pod, {REQUIRED_SCC: scc}), dryRun="All")
    except Refused as error:
        if "security context constraint" in error.message or "required SCC" in error.message:
            return None
        raise
    return with_annotations(admitted, {REQUIRED_SCC: None}) if annotations_of(admitted).get(CHOSEN_SCC) == scc else None
