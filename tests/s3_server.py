"""A real S3 server on this machine: SeaweedFS."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

from tests.support import ROOT, free_ports, needs

KEY, SECRET = "physicist", "only-for-these-tests"


@contextmanager
def s3_server(folder):
    """Yields the variables that lead a client to it, and nowhere else."""
    weed = shutil.which("weed") or shutil.which(ROOT / ".tools/bin/weed")
    needs(weed, "SeaweedFS's `weed`; `make .tools/bin/weed` installs it")
    names = [f"{x}.port{y}" for x in ("master", "volume", "filer", "s3") for y in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": KEY, "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
    command += [f"-s3.config={folder / 'users.json'}", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=50", "-s3.port.iceberg=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 90
            while not _is_listening(ports["s3.port"]):
                alive = server.poll() is None and time.monotonic() < deadline
                assert alive, (folder / "log").read_text()
                time.sleep(0.1)
            yield {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
                "AWS_ACCESS_KEY_ID": KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET,
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        finally:
            server.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
