"""Checking input before TensorFlow's slow import, without leaving other ranks waiting."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from heptrkx.errors import InputError, Stopped
from heptrkx.settings.sections import DistributedSettings, RuntimeSettings
from heptrkx.system.launch import Launch
from heptrkx.system.stop_requests import heed_again
from heptrkx.system.tensorflow_setup import import_tensorflow

if TYPE_CHECKING:
    from heptrkx.distributed.backend import Backend

T = TypeVar("T")


def connect_after(
    prepare: Callable[[], T],
    settings: DistributedSettings,
    runtime: RuntimeSettings,
    launch: Launch,
) -> tuple[T, "Backend"]:
    """Run `prepare`, then start the backend. A rank with bad input joins in order to say so."""
    outcome: Future[T] = Future()
    try:
        outcome.set_result(prepare())
    except (InputError, Stopped) as error:
        if launch.size == 1:
            raise
        outcome.set_exception(error)
    import_tensorflow()
    from heptrkx.distributed.connect import check_hardware, connect

    backend = connect(settings, runtime, launch)
    heed_again()

    def checked() -> T:
        prepared = outcome.result()
        check_hardware(backend, runtime)
        return prepared

    return backend.together(checked), backend
