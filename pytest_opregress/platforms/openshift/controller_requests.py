"""A dry run of a pod on someone's cluster, judged as a controller's request and not as the user's."""

from collections.abc import Mapping

from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import NotAllowed, Refused, Unauthorized
from pytest_opregress.kube.objects import ACCOUNT_PREFIX, Object, dig, namespace_of
from pytest_opregress.kube.resources import PODS
from pytest_opregress.platforms.openshift.scc_dry_run import dry_run_with_accounts_sccs

# Admission treats the other controllers' accounts alike, so this one stands for them too.
_NAMESPACE, _ACCOUNT = "kube-system", "job-controller"
_AS_THE_CONTROLLER = {"Impersonate-User": f"{ACCOUNT_PREFIX}{_NAMESPACE}:{_ACCOUNT}"}
_IMPERSONATION = {"verb": "impersonate", "resource": "serviceaccounts", "namespace": _NAMESPACE, "name": _ACCOUNT}
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_DRY_RUN = {"dryRun": "All"}


class ControllerRequests:
    """One test holds it. The profile plays no part, since a scenario without one can run on OpenShift too."""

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
        return bool(
            dig(self._client.api.json("POST", _REVIEWS, review, query=_DRY_RUN, headers=headers), "status", "allowed")
        )
