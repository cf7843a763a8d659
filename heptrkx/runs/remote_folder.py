"""A run folder in an object store. A job writes to a copy in the cache, and uploads from there."""

import logging
import time
import uuid
from collections.abc import Callable

from heptrkx.data.downloads import DOWNLOADS
from heptrkx.errors import InputError
from heptrkx.system.mirror import Mirror
from heptrkx.system.object_store import Remote

log = logging.getLogger(__name__)

_OWNER = ".owner"
_SMALL_FILES = (".json", ".jsonl", ".yaml", ".log", ".id", "trained_on.npy")
# Each of these vouches for all that comes before it, so a job may be killed between any two files.
_ORDER: tuple[Callable[[str], bool], ...] = (
    lambda name: name == "run.json",
    lambda name: not name.endswith(".npz") and name != "summary.json",
    lambda name: name.endswith(".npz"),
    lambda name: name == "summary.json",
)
_STOP_INTERVAL = 5.0  # seconds between looks for the stop file
_SLOW_UPLOAD, _UPLOAD_SHARE = 1.0, 0.1  # past so many seconds, uploads get this share of the time


class RemoteFolder:
    def __init__(self, url: str, writes: bool) -> None:
        """Readers have a copy of their own, which a job on the same host does not change."""
        self.remote, self._writes = Remote.at(url), writes
        self._mirror = Mirror(self.remote, "runs" if writes else DOWNLOADS)
        self.path = self._mirror.path
        self._token: str | None = None
        self._next_upload = self._next_look = 0.0

    def pull(self, stores: bool = False) -> None:
        """Only what a run is made of, since other things may lie beside it. Readers get the large
        stores of a run from raw hits only if they ask."""

        def wanted(name: str) -> bool:
            return name != "tensorboard" and (self._writes or stores or not name.endswith(".h5"))

        self._token = None
        listing = self._mirror.pull(lambda name: name.endswith(_SMALL_FILES))
        for name in ("checkpoints", "stages"):
            if name in listing and listing[name].is_folder:
                (self._mirror / name).pull_all(wanted)

    def push(self, may_wait: bool) -> None:
        """Upload what has changed, and only then remove the checkpoints that have been replaced."""
        began = time.monotonic()
        if may_wait and began < self._next_upload:
            return
        self._own()
        folders = list(self._mirror.tree())
        for wanted in _ORDER:
            for folder in folders:
                folder.push(wanted)
        for folder in folders:
            folder.push_removals()
        seconds = time.monotonic() - began
        self._next_upload = began + seconds / _UPLOAD_SHARE if seconds > _SLOW_UPLOAD else 0.0

    def has_stop_file(self, name: str) -> bool:
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _STOP_INTERVAL
        try:
            return (self.remote / name).entry() is not None
        except InputError as error:  # the next upload ends the job, if the store stays away
            log.warning("%s", error)
            return False

    def _own(self) -> None:
        """A store has no locks. The latest job takes the folder, and any other stops writing."""
        owner = self.remote / _OWNER
        if self._token is None:
            self._token = uuid.uuid4().hex
            owner.write_text(self._token)
        elif owner.read_text() != self._token:
            raise InputError(f"output.dir {self.remote}: a later job has taken it over")
