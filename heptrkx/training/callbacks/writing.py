"""Callbacks that write to the run folder, which only rank 0 has."""

from collections.abc import Callable

import tensorflow as tf

from heptrkx.errors import TrainingError, cause_of
from heptrkx.runs.folder import RunFolder
from heptrkx.training.callbacks.callback import Callback
from heptrkx.training.state import State


class WritingCallback(Callback):
    def __init__(self, state: State, folder: RunFolder) -> None:
        self._state, self._folder = state, folder

    def _attempt(self, write: Callable[[], object]) -> None:
        """A failure becomes the state's problem and raises nothing, so that the loop can end all
        ranks together. Nothing is written after it."""
        if self._state.problem:
            return
        try:
            self._folder.check_lease()
            write()
        except TrainingError as error:
            self._state.problem = error
        except (OSError, tf.errors.OpError) as error:
            cause = cause_of(error) if isinstance(error, OSError) else error.message
            self._state.problem = TrainingError(
                f"{self._folder.name}: cannot write: {cause}. Earlier checkpoints are whole."
            )
