"""What to grant to a pod that was refused."""

from pytest_opregress.kube.objects import Object, name_of
from pytest_opregress.platforms.openshift.scc.admission import Admitted, admit
from pytest_opregress.platforms.openshift.scc.order import points


def least_scc(pod: Object, namespace: Object, sccs: list[Object], release: int) -> str | None:
    """The least permissive SCC that would admit the pod as it is, so only its required SCC if it names one."""
    for scc in sorted(sccs, key=lambda scc: (points(scc, release), name_of(scc))):
        if isinstance(decision := admit(pod, namespace, [scc], lambda _: "serviceaccount", release), Admitted):
            return decision.scc or None
    return None
