"""Our answers to the generated cases, in the form in which those of OpenShift's library are recorded.

`python tests/oracle/scc_comparison.py PROGRAM` records them anew. PROGRAM stands in front of the library's admission
plugin. It reads one case on each line, as JSON, and writes one line for it: the `sccs` with their defaults, and either
the resulting `pod` or the `error`.
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import scc_cases

from pytest_opregress.kube.objects import annotations_of, name_of
from pytest_opregress.platforms.openshift.scc import admission
from pytest_opregress.platforms.openshift.scc import validation as writing

ANSWERS = Path(__file__).with_name("scc_answers.txt")
IDENTITIES = {
    "serviceaccount": ("system:serviceaccount:shop:app", {"system:serviceaccounts", "system:serviceaccounts:shop"}),
    "user": ("alice", set()),
}


def answers(number, judge):
    """The judge's answer to the creation of that pod, and to its sequel if it was admitted."""
    case = scc_cases.creation(number)
    first = judge(case)
    return [first, judge(scc_cases.sequel(number, case, first["pod"]))] if "pod" in first else [first]


def summary(found):
    """For each answer, the outcome and a digest of the whole: the pod or the refusal's text, and the user's SCCs."""
    words = []
    for answer in found:
        outcome = annotations_of(answer["pod"]).get("openshift.io/scc", "unjudged") if "pod" in answer else "refused"
        whole = answer | {"sccs": [scc for scc in answer["sccs"] if "kind" not in scc]}
        words += [outcome, hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()[:8]]
    return " ".join(words)


def ours(case):
    sccs = [scc if "kind" in scc else writing.with_defaults(scc) for scc in case["sccs"]]
    decision = _decide(case, sccs)
    if isinstance(decision, admission.NotAdmitted):
        return {"sccs": sccs, "error": f'pods "web" is forbidden: {decision.message}'}
    return {"sccs": sccs, "pod": decision.pod}


def _decide(case, sccs):
    def grantee(scc):
        for who, (name, groups) in IDENTITIES.items():
            if name in scc["users"] or groups & set(scc["groups"]) or name_of(scc) in case["grants"][who]:
                return who
        return None

    pod, old, may_mutate = case["pod"], case.get("old"), case["mutate"]
    if old and admission.is_update_ignored(old, pod):
        return admission.Admitted(pod, "")
    if old and may_mutate and (message := admission.changes_required_scc(old, pod)):
        return admission.NotAdmitted(message)
    return admission.admit(
        pod, case["namespace"], sccs, grantee, scc_cases.RELEASE, may_mutate, bool(old), case.get("subresource", "")
    )


def record(program):
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def theirs(case):
            print(json.dumps(case), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        lines = [summary(answers(number, theirs)) for number in range(scc_cases.COUNT)]
    ANSWERS.write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    record(sys.argv[1])
