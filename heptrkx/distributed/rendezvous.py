"""Horovod under launchers that it does not know: rank 0 serves Gloo's rendezvous for the rest."""

import http.client
import os
import socket
import threading
import time

import psutil

from heptrkx.distributed.launch import Launch, meeting_point
from heptrkx.errors import InputError

_PATIENCE = 600  # seconds for rank 0 to get here; it may be converting data
_SEEN_AS = "/heptrkx/address"


def arrange_gloo(launch: Launch) -> None:
    """Put into the environment what `horovodrun --gloo` would have."""
    host, port = meeting_point(launch)
    if launch.rank == 0:
        _serve(port)
    own, server = _meet(host, port)
    if launch.size > launch.local_size:
        # On rank 0's host its own name often means loopback, so ask how the others reach it.
        if not own.startswith("127."):
            _request(host, port, "PUT", server)
        else:
            own = _request(host, port, "GET", None)
    os.environ.setdefault("HOROVOD_GLOO_IFACE", _interface(own))
    # Only the whole world ever communicates, so each rank may pass for a host of its own.
    settings = {"RANK": launch.rank, "SIZE": launch.size, "HOSTNAME": f"rank{launch.rank}"}
    settings |= {"LOCAL_RANK": 0, "LOCAL_SIZE": 1}
    settings |= {"CROSS_RANK": launch.rank, "CROSS_SIZE": launch.size}
    settings |= {"GLOO_RENDEZVOUS_ADDR": server, "GLOO_RENDEZVOUS_PORT": port}
    settings |= {"CONTROLLER": "gloo", "CPU_OPERATIONS": "gloo"}
    os.environ.update({f"HOROVOD_{name}": str(value) for name, value in settings.items()})
    os.environ["HEPTRKX_ARRANGED_GLOO"] = "1"


def _serve(port: int) -> None:
    from horovod.runner.http.http_server import KVStoreHandler, RendezvousHTTPServer

    class Handler(KVStoreHandler):
        def do_DELETE(self) -> None:  # a rank is done; slower ones still need its keys
            self.send_status_code(200)

    class Server(RendezvousHTTPServer):
        request_queue_size, daemon_threads = socket.SOMAXCONN, True

    try:
        server = Server(("", port), Handler, False)
    except OSError as error:
        raise InputError(
            f"rank 0 cannot listen on port {port} for the other ranks ({error.strerror}); "
            "set HEPTRKX_RENDEZVOUS to its HOST:PORT, with a port that is free"
        ) from None
    threading.Thread(target=server.serve_forever, name="rendezvous", daemon=True).start()


def _meet(host: str, port: int) -> tuple[str, str]:
    """Wait for rank 0. Returns this end's address and that end's."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            with socket.socket() as connection:
                connection.settimeout(10)
                connection.connect((host, port))
                return connection.getsockname()[0], connection.getpeername()[0]
        except OSError as error:
            if isinstance(error, socket.gaierror) or time.monotonic() > deadline:
                raise InputError(
                    f"cannot reach rank 0 at {host}:{port} ({error.strerror or error}); "
                    "HEPTRKX_RENDEZVOUS=HOST:PORT names another address"
                ) from None
        time.sleep(0.2)


def _request(host: str, port: int, method: str, body: str | None) -> str:
    """Not through urllib, which would send it to a cluster's web proxy."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        connection = http.client.HTTPConnection(host, port, timeout=60)
        connection.request(method, _SEEN_AS, body)
        with connection.getresponse() as response:
            if response.status == 200:
                return response.read().decode()
        time.sleep(0.2)
    raise InputError(f"no rank on another host reached rank 0 at {host}:{port}")


def _interface(address: str) -> str:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if address in [a.address for a in own]), "lo")
