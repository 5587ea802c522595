"""What an operator is, on every backend."""

from collections.abc import Sequence

from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload, all_workloads
from pytest_opregress.kube.objects import (
    ACCOUNT_PREFIX,
    Object,
    containers_of,
    controller_of,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from pytest_opregress.kube.resources import JOBS
from pytest_opregress.results.entries import ObjectChange, ObjectKey, PodKey, Request
from pytest_opregress.verdict.conduct import WORKLOADS, Conduct
from pytest_opregress.verdict.work import Loop


def operators_of(view: View, conduct: Conduct) -> list[Workload]:
    """The workloads that the test installed and has not removed, that have a program and are meant to keep running."""
    if not view.can_run_programs:
        return []
    candidates = [
        workload
        for workload in all_workloads(view)
        if is_the_tests(workload, conduct)
        and not is_terminating(workload.object)
        and dig(workload.template, "spec", "restartPolicy") == "Always"
        and has_program(view, workload)
    ]
    # A chart may ship a DaemonSet for other nodes, or a Deployment with no replicas. But something must have run.
    has_one_run = any(is_pod_of(item, pod) for pod in list(conduct.pods.values()) for item in candidates)
    if all(map(is_idle, candidates)) and not has_one_run:
        return candidates
    return [item for item in candidates if not is_idle(item) or key_of(item) in conduct.own_acts]


def deleted_by_themselves(view: View, conduct: Conduct) -> list[ObjectKey]:
    """The test has not removed these. A Job is left out, since it is not meant to stay."""
    keys = [key for key, verb in list(conduct.own_acts.items()) if verb == "delete" and key.plural != JOBS.plural]
    found = {key: view.get(key.resource, key.namespace, key.name) for key in keys}
    return [key for key, obj in found.items() if not obj or is_terminating(obj)]


def is_idle(workload: Workload) -> bool:
    return not workload.wanted and not workload.pods


def is_the_tests(workload: Workload, conduct: Conduct) -> bool:
    obj = workload.object
    if any(owner.get("kind") == "ClusterServiceVersion" for owner in owners_of(obj)):
        return True
    # The request that creates an object does not know a name that the server generates.
    prefix = dig(obj, "metadata", "generateName")
    names = [name_of(obj), prefix, ""] if prefix else [name_of(obj)]
    # An operator in a thread of a Python test makes its operands with the test's credentials.
    is_an_operand = controller_of(obj) and key_of(workload) not in conduct.own_acts
    return not is_an_operand and any(key_of(workload, name) in conduct.created for name in names)


def key_of(workload: Workload, name: str | None = None) -> ObjectKey:
    obj = workload.object
    return ObjectKey.of(WORKLOADS[workload.kind], namespace_of(obj), name_of(obj) if name is None else name)


def has_program(view: View, workload: Workload) -> bool:
    pods = [*workload.pods, *workload.outdated] or [workload.template]
    return any(view.has_program(pod, container) for pod in pods for container in containers_of(pod))


def is_pod_of(workload: Workload, pod: PodKey) -> bool:
    """The pod may have gone."""
    return (pod.namespace, pod.workload) == (namespace_of(workload.object), workload.title)


def is_sent_by(request: Request, pod: Object) -> bool:
    if request.pod_uid:
        return request.pod_uid == uid_of(pod)
    return request.user == f"{ACCOUNT_PREFIX}{namespace_of(pod)}:{pod['spec'].get('serviceAccountName')}"


def operator_behind(loop: Loop, operators: Sequence[Workload], conduct: Conduct) -> Workload | None:
    write = loop.writes[-1]
    if isinstance(write, ObjectChange):  # Only the name of its field manager is known, which Kubernetes' own give away.
        return operators[0] if operators and not write.manager.startswith("kube-controller") else None
    pod = conduct.pods.get(write.pod_uid)
    for operator in operators:
        has_sent_it = any(is_sent_by(write, item) for item in operator.pods)
        if has_sent_it or (pod and is_pod_of(operator, pod)):
            return operator
    return None
