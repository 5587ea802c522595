"""SCC admission against the recorded answers of OpenShift's own admission plugin.

They are from github.com/openshift/apiserver-library-go at f0d44ef6e53b, on its branch release-4.20.
Each line of `scc_answers.txt` is for one generated pod.
"""

from collections import Counter

import scc_cases
from scc_comparison import ANSWERS, answers, ours, summary

from pytest_opregress.kube.objects import name_of
from pytest_opregress.platforms.openshift.scc.defaults import default_sccs

RECORDED = ANSWERS.read_text().splitlines()


def test_decisions_defaults_and_refusals_are_the_librarys():
    found = [summary(answers(number, ours)) for number in range(scc_cases.COUNT)]
    differing = [
        f"case {number}: ours is {our}, and the library's is {their}"
        for number, (our, their) in enumerate(zip(found, RECORDED, strict=True))
        if our != their
    ]
    assert not differing, f"{len(differing)} cases differ. The first is {differing[0]}"


def test_every_scc_wins_sometimes_and_many_pods_are_refused():
    outcomes = Counter(line.split()[0] for line in RECORDED)
    assert 0.3 < outcomes["refused"] / scc_cases.COUNT < 0.6
    for name in [*map(name_of, default_sccs(scc_cases.RELEASE)), "own", "agent", "z-last", "unjudged"]:
        assert outcomes[name] >= 5, name


def test_sequels_keep_change_and_lose_their_scc():
    pairs = [line.split()[::2] for line in RECORDED if not line.startswith("refused")]
    fates = Counter("kept" if then == first else then if then == "refused" else "changed" for first, then in pairs)
    assert min(fates["kept"], fates["changed"], fates["refused"]) >= 50
