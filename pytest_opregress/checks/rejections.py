"""The finding for a request that the API server refused, with its remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_opregress.cluster.admission_hooks import Denial
from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.labels import CURLY_QUOTES
from pytest_opregress.kube.objects import Object, title_of
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding

# Each key is a pattern for the server's message. The first that matches is used.
_REMEDIES = {
    "violates PodSecurity": "change the settings that it names, or label the namespace with the level it needs",
    "insufficient quota to match these scopes": "ship a ResourceQuota for that priority class in the namespace",
    "failed quota: .* must specify": "set requests and limits on every container, sidecars and init containers too",
    r"exceeded quota: .*requested: \S*(requests\.|limits\.|cpu=|memory=)": "ask for less, or raise the quota",
    "exceeded quota": "make fewer such objects, or raise the quota",
    "conflicts with its namespace node label selector": (
        "take that label out of the pod's node selector, or give the namespace an empty selector"
    ),
    "error looking up service account": "ship the ServiceAccount with the manifests",
    r"x509: certificate is valid for .*, not \S+\.svc": (
        "put the Service's name, as NAME.NAMESPACE.svc, in the webhook's certificate"
    ),
    "x509: certificate signed by unknown": (
        "the caBundle does not fit the certificate that is served: if that was renewed, have the pod load the new one; "
        "otherwise put its CA in the caBundle"
    ),
    "no endpoints available for service": "give the Service a Ready pod; a webhook on pods must exempt its own pods",
    "the API server is shut out": "add an ingress rule for that port with no `from`, since the API server is no pod",
    "conversion webhook for .*service .* not found": (
        "check the Service that the CRD's spec.conversion names, and its namespace"
    ),
    "you can't set finalizers on": "let the account `update` the owner's `RESOURCE/finalizers`",
    "no PriorityClass": "ship the PriorityClass with the manifests",
}


def rejected(subject: str, title: str, message: str, obj: Object) -> Finding:
    denial = Denial.read(message)
    message = denial.message
    hint = denial.hint or next((remedy for words, remedy in _REMEDIES.items() if re.search(words, message)), "")
    if CURLY_QUOTES.search(message) and "denied" not in message:  # A webhook or a policy may write them itself.
        hint = 'this has curly quotes, as pasted from a web page: use straight ones, like ""'
    brief = denial.brief or re.sub(r'^pods "[^"]*" is forbidden: ', "", message)
    return Finding(
        Cause.REJECTED, subject, message, (), hint, title, signature=frozenset([brief]), brief=brief, objects=(obj,)
    )


def rejected_object(obj: Object, message: str) -> Finding:
    return rejected(title_of(obj), title_of(obj), message, obj)


@contextmanager
def refusal_as_finding(obj: Object) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise ExpectationFailed([rejected_object(obj, error.message)]) from None
