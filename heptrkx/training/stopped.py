"""The summary of a job that was stopped while it prepared to train."""

import logging
from typing import Any

from heptrkx.errors import Stopped

log = logging.getLogger(__name__)


def stopped_between_steps(stop: Stopped, folder: str | None, stage: str) -> dict[str, Any]:
    """It has the keys that say how a job ended. The folder is None if the data has to name it."""
    log.info("stopped by %s; what is done is kept, and the same command goes on from there", stop)
    ending = {"finished": False, "stopped_by": str(stop), "stopped_early": False}
    unknown = dict.fromkeys(("steps", "total_steps", "valid", "best"))
    return ending | unknown | {"dir": folder, "stage": stage}
