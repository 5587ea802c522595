"""Holds the network of one test's pods: a router with no way out, and a namespace linked to it for each pod.

Usage: router.py GATEWAY FIRST_CLIENT_PORT

Standard input is a packet socket to the parent. Each request on it is a verb and its arguments:

    socket TYPE      answers with a socket in the router's namespace, where every Service address is local
    attach ADDRESS   makes a pod's namespace, and answers with a path to it
    detach ADDRESS   lets go of that namespace
    block ADDRESS TARGET PROTOCOL FIRST LAST
                     keeps that pod from sending to those ports of the target; `unblock` undoes it

This file runs as a script under `python -I -S` and a test's first pod waits for it, so it imports little.
"""

import ctypes
import os
import select
import socket
import struct
import sys

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
RTM_NEWLINK, RTM_NEWADDR, RTM_DELADDR, RTM_NEWROUTE, RTM_NEWRULE, RTM_DELRULE = 16, 20, 21, 24, 32, 33
REQUEST_AND_ACK, CREATE = 0x5, 0x400
IFLA_IFNAME, IFLA_LINKINFO, IFLA_NET_NS_FD, IFLA_INFO_KIND, IFLA_INFO_DATA, VETH_INFO_PEER = 3, 18, 28, 1, 2, 1
IFA_ADDRESS, IFA_LOCAL, RTA_GATEWAY = 1, 2, 5
FRA_DST, FRA_PRIORITY, FRA_IP_PROTO, FRA_DPORT_RANGE, FR_ACT_UNREACHABLE = 1, 6, 22, 24, 7
LOOPBACK = 1
LIBC = ctypes.CDLL(None, use_errno=True)


def require(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def attribute(kind: int, data: bytes) -> bytes:
    return struct.pack("HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)


def ask_kernel(kind: int, body: bytes, flags: int = 0) -> None:
    """Send one rtnetlink request, which applies to the namespace that this process is in."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        netlink.send(struct.pack("IHHII", 16 + len(body), kind, REQUEST_AND_ACK | flags, 1, 0) + body)
        if code := -struct.unpack_from("i", netlink.recv(4096), 16)[0]:
            raise OSError(code, os.strerror(code))


def link(index: int = 0, is_up: bool = False) -> bytes:
    return struct.pack("BxHiII", socket.AF_UNSPEC, 0, index, is_up, is_up)


def address(index: int, local: str, peer: str, prefix: int) -> bytes:
    header = struct.pack("BBBBI", socket.AF_INET, prefix, 0, 254 if index == LOOPBACK else 0, index)
    return header + attribute(IFA_LOCAL, socket.inet_aton(local)) + attribute(IFA_ADDRESS, socket.inet_aton(peer))


def bring_up(name: str, local: str, peer: str) -> None:
    index = socket.if_nametoindex(name)
    ask_kernel(RTM_NEWLINK, link(index, is_up=True))
    ask_kernel(RTM_NEWADDR, address(index, local, peer, 32), CREATE)


def new_network() -> int:
    """Move into a new namespace, and return a descriptor of it."""
    require(LIBC.unshare(CLONE_NEWNET))
    # Service addresses lie in 127/8, which a kernel otherwise keeps off every link.
    write("/proc/sys/net/ipv4/conf/all/route_localnet", "1")
    write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
    ask_kernel(RTM_NEWLINK, link(LOOPBACK, is_up=True))
    return os.open("/proc/self/ns/net", os.O_RDONLY)


class Router:
    def __init__(self, gateway: str, first_client_port: str) -> None:
        user, group = os.geteuid(), os.getegid()
        require(LIBC.unshare(CLONE_NEWUSER))
        write("/proc/self/setgroups", "deny")
        write("/proc/self/uid_map", f"0 {user} 1")
        write("/proc/self/gid_map", f"0 {group} 1")
        self.gateway, self.first_client_port, self.own = gateway, first_client_port, new_network()
        self.pods: dict[str, int] = {}
        write("/proc/sys/net/ipv4/ip_forward", "1")
        ask_kernel(RTM_NEWADDR, address(LOOPBACK, gateway, gateway, 32), CREATE)

    def attach(self, pod: str) -> str:
        name = f"pod{socket.inet_aton(pod).hex()}"
        self.pods[pod] = new_network()
        try:
            # A block knows nothing of connections, so replies must go to ports that no block covers.
            write("/proc/sys/net/ipv4/ip_local_port_range", f"{self.first_client_port} 65535")
            write("/proc/sys/net/ipv4/tcp_tw_reuse", "1")  # That range is small.
            # The pod's own loopback range is narrowed, so that packets for a Service's address go to the router.
            ask_kernel(RTM_DELADDR, address(LOOPBACK, "127.0.0.1", "127.0.0.1", 8))
            ask_kernel(RTM_NEWADDR, address(LOOPBACK, "127.0.0.1", "127.0.0.1", 16), CREATE)
            in_router = attribute(IFLA_NET_NS_FD, struct.pack("I", self.own))
            peer = link() + attribute(IFLA_IFNAME, name.encode()) + in_router
            kind = attribute(IFLA_INFO_KIND, b"veth") + attribute(IFLA_INFO_DATA, attribute(VETH_INFO_PEER, peer))
            ask_kernel(RTM_NEWLINK, link() + attribute(IFLA_IFNAME, b"eth0") + attribute(IFLA_LINKINFO, kind), CREATE)
            bring_up("eth0", pod, self.gateway)
            default = struct.pack("8BI", socket.AF_INET, 0, 0, 0, 254, 4, 0, 1, 0)  # a static route in the main table
            ask_kernel(RTM_NEWROUTE, default + attribute(RTA_GATEWAY, socket.inet_aton(self.gateway)), CREATE)
        finally:
            require(LIBC.setns(self.own, CLONE_NEWNET))
        bring_up(name, self.gateway, pod)
        return f"/proc/{os.getpid()}/fd/{self.pods[pod]}"

    def change_rule(self, kind: int, pod: str, target: str, protocol: str, first: str, last: str) -> None:
        rule = struct.pack("8BI", socket.AF_INET, 32, 0, 0, 0, 0, 0, FR_ACT_UNREACHABLE, 0)
        rule += attribute(FRA_PRIORITY, struct.pack("I", 100)) + attribute(FRA_DST, socket.inet_aton(target))
        rule += attribute(FRA_IP_PROTO, bytes([getattr(socket, f"IPPROTO_{protocol}")]))
        rule += attribute(FRA_DPORT_RANGE, struct.pack("HH", int(first), int(last)))
        if pod in self.pods:  # The pod may just have gone.
            require(LIBC.setns(self.pods[pod], CLONE_NEWNET))
            try:
                ask_kernel(kind, rule, CREATE if kind == RTM_NEWRULE else 0)
            finally:
                require(LIBC.setns(self.own, CLONE_NEWNET))

    def answer(self, parent: socket.socket, verb: str, argument: str, *more: str) -> None:
        if verb == "socket":
            with socket.socket(socket.AF_INET, int(argument)) as made:
                socket.send_fds(parent, [b"ok"], [made.fileno()])
        elif verb == "attach":
            parent.send(f"ok {self.attach(argument)}".encode())
        elif verb in ("block", "unblock"):
            self.change_rule(RTM_NEWRULE if verb == "block" else RTM_DELRULE, argument, *more)
            parent.send(b"ok")
        else:
            os.close(self.pods.pop(argument))
            parent.send(b"ok")


def main(gateway: str, first_client_port: str) -> None:
    parent, parent_id = socket.socket(fileno=0), os.getppid()
    try:
        router = Router(gateway, first_client_port)
    except OSError as error:
        parent.send(f"error {error}".encode())
        return
    parent.send(b"ok")
    while os.getppid() == parent_id:  # A fork of the parent can keep the socket open after its death.
        if select.select([parent], [], [], 0.5)[0]:
            if not (request := parent.recv(256).decode()):
                return
            try:
                router.answer(parent, *request.split())
            except OSError as error:
                parent.send(f"error {error}".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
