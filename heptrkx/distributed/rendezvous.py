"""Horovod under launchers that it does not know: rank 0 serves Gloo's rendezvous for the rest."""

import os
import socket
import threading
import time
from ipaddress import ip_address

import psutil

from heptrkx.errors import InputError, cause_of
from heptrkx.system.launch import Launch, meeting_point

_LOOPBACK = "127.0.0.1"
_PATIENCE = 600  # seconds for rank 0 to get here; it may be converting data


def gloo_address(launch: Launch) -> str:
    """Where the other ranks will reach this one.

    That is whatever this host's own name resolves to. A Horovod that `heptrkx install-horovod` did
    not build listens there whatever HOROVOD_GLOO_IFACE says, and aborts if that does not work.
    """
    name = socket.gethostname()
    try:
        address = str(socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)[0][4][0])
    except socket.gaierror:
        found = "to no address"
    else:
        if launch.size == launch.local_size or not ip_address(address).is_loopback:
            return address
        if os.environ.get("HOROVOD_GLOO_IFACE") == "lo":
            return address  # the launcher's hosts are all names of this one
        found = f"to {address}, which other hosts cannot reach"
    raise InputError(
        f"Horovod over Gloo listens at this host's name, but {name} resolves {found}. "
        "Give it the host's address in /etc/hosts, or launch with mpirun."
    )


def arrange_gloo(launch: Launch) -> None:
    """Put into the environment what `horovodrun --gloo` would have."""
    (host, port), own = meeting_point(launch), gloo_address(launch)
    # Nothing here has authentication, so ranks that share a host stay off the network.
    is_one_host = launch.size == launch.local_size
    if launch.rank == 0:
        _serve(_LOOPBACK if is_one_host else "", port)
    server = _meet(_LOOPBACK if is_one_host else host, port)
    os.environ.setdefault("HOROVOD_GLOO_IFACE", _interface(_LOOPBACK if is_one_host else own))
    # Only the whole world ever communicates, so each rank may pass for a host of its own.
    settings = {"RANK": launch.rank, "SIZE": launch.size, "HOSTNAME": f"rank{launch.rank}"}
    settings |= {"LOCAL_RANK": 0, "LOCAL_SIZE": 1}
    settings |= {"CROSS_RANK": launch.rank, "CROSS_SIZE": launch.size}
    settings |= {"GLOO_RENDEZVOUS_ADDR": server, "GLOO_RENDEZVOUS_PORT": port}
    settings |= {"CONTROLLER": "gloo", "CPU_OPERATIONS": "gloo"}
    os.environ.update({f"HOROVOD_{name}": str(value) for name, value in settings.items()})
    os.environ["HEPTRKX_ARRANGED_GLOO"] = "1"


def _serve(address: str, port: int) -> None:
    from horovod.runner.http.http_server import KVStoreHandler, RendezvousHTTPServer

    class Handler(KVStoreHandler):
        def do_DELETE(self) -> None:  # a rank is done; slower ones still need its keys
            self.send_status_code(200)

    class Server(RendezvousHTTPServer):
        request_queue_size, daemon_threads = socket.SOMAXCONN, True

    try:
        server = Server((address, port), Handler, False)
    except OSError as error:
        raise InputError(
            f"rank 0 cannot listen on port {port} for the other ranks ({cause_of(error)}); "
            "set HEPTRKX_RENDEZVOUS to its HOST:PORT, with a port that is free"
        ) from None
    threading.Thread(target=server.serve_forever, name="rendezvous", daemon=True).start()


def _meet(host: str, port: int) -> str:
    """Wait for rank 0, and return its address."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            with socket.socket() as connection:
                connection.settimeout(10)
                connection.connect((host, port))
                return connection.getpeername()[0]
        except OSError as error:
            if isinstance(error, socket.gaierror) or time.monotonic() > deadline:
                raise InputError(
                    f"cannot reach rank 0 at {host}:{port} ({cause_of(error)}); "
                    "HEPTRKX_RENDEZVOUS=HOST:PORT names another address"
                ) from None
        time.sleep(0.2)


def _interface(address: str) -> str:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if address in [a.address for a in own]), "lo")
