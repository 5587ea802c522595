"""The cluster's DNS: Services, and the pods behind headless ones. No other name exists."""

import re
import socket
from contextlib import suppress

from pytest_opregress.cluster.addresses import GATEWAY
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import maps
from pytest_opregress.kube.resources import ENDPOINTS, SERVICES
from pytest_opregress.processes.threads import in_background
from pytest_opregress.sandbox.network import PodNetwork


class NameServer:
    """Answers over UDP at the pods' gateway, from the API server's present state. The test's `Cluster` holds it."""

    def __init__(self, api: Api, network: PodNetwork, domain: str) -> None:
        self._api, self._domain = api, re.escape(domain)
        self._socket = network.new_socket(socket.SOCK_DGRAM)
        self._socket.bind((GATEWAY, 53))
        in_background("network", self._serve)

    def close(self) -> None:
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # This wakes the thread, although it raises.

    def _serve(self) -> None:
        with suppress(OSError):
            while (received := self._socket.recvfrom(4096))[1]:
                with suppress(HarnessError):  # The client asks again.
                    if answer := self._answer(received[0]):
                        self._socket.sendto(answer, received[1])

    def _answer(self, packet: bytes) -> bytes | None:
        from dns import exception, flags, message, rcode, rdatatype, rrset

        try:
            query = message.from_wire(packet)
            (question,) = query.question
        except (exception.DNSException, ValueError):
            return None
        response = message.make_response(query, recursion_available=True)
        response.flags |= flags.AA
        addresses = self._resolve(question.name.to_text(omit_final_dot=True).lower())
        if not addresses:
            response.set_rcode(rcode.NXDOMAIN)
        elif question.rdtype == rdatatype.A:
            response.answer.append(rrset.from_text_list(question.name, 1, "IN", "A", addresses[:20]))
        return response.to_wire()

    def _resolve(self, name: str, may_follow: bool = True) -> list[str]:
        if by_address := re.fullmatch(rf"(\d{{1,3}}(?:-\d{{1,3}}){{3}})\.[^.]+\.pod\.{self._domain}", name):
            parts = by_address[1].split("-")
            return [".".join(parts)] if all(str(int(part) % 256) == part for part in parts) else []
        match = re.fullmatch(rf"(?:([^.]+)\.)?([-a-z0-9]+)\.([-a-z0-9]+)\.svc\.{self._domain}", name)
        if not match or not (service := self._api.get(SERVICES, match[3], match[2])):
            return []
        host, spec = match[1], service["spec"]
        if target := spec.get("externalName"):
            return self._resolve(target.rstrip("."), may_follow=False) if may_follow and not host else []
        if spec["clusterIP"] != "None" and not host:
            return [spec["clusterIP"]]
        subsets = maps(self._api.get(ENDPOINTS, match[3], match[2]), "subsets")
        addresses = [address for subset in subsets for address in maps(subset, "addresses")]
        return [item["ip"] for item in addresses if host in (None, item.get("hostname"), item["ip"].replace(".", "-"))]
