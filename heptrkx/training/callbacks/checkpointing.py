"""When checkpoints are saved."""

import time
from collections.abc import Mapping
from typing import Any

from heptrkx.runs.folder import RunFolder
from heptrkx.settings.sections import OutputSettings
from heptrkx.training.callbacks.callback import Callback
from heptrkx.training.callbacks.writing import WritingCallback
from heptrkx.training.state import State

_UNSAVED_SECONDS = 10  # with more at stake, save before validating


class Checkpointing(WritingCallback):
    """Comes after validation and early stopping, so that it saves what they found."""

    def __init__(
        self, state: State, folder: RunFolder, settings: OutputSettings, everyone: Callback
    ) -> None:
        super().__init__(state, folder)
        self._settings, self._everyone = settings, everyone
        self._saved_at = time.monotonic()
        self._outdated = state.progress.validation_due  # whether one says that validation is due

    def on_start(self) -> None:
        if self._outdated:
            self._save()

    def before_validation(self) -> None:
        if self._state.stopping or self._unsaved > _UNSAVED_SECONDS:
            self._save()

    def on_validation(self, metrics: Mapping[str, Any]) -> None:
        state = self._state
        if (state.progress.best or {}).get("step") == state.step:
            self._attempt(lambda: self._folder.checkpoints.save_best(state.checkpoint()))

    def on_step(self) -> None:
        state, settings = self._state, self._settings
        due = state.step % settings.checkpoint_steps == 0
        overdue = self._unsaved > settings.checkpoint_seconds
        if due or overdue or self._outdated or state.stopping or state.finished:
            self._save()

    def on_rank_lost(self) -> None:
        if self._state.step:
            self._save(urgent=True)

    @property
    def _unsaved(self) -> float:
        return time.monotonic() - self._saved_at

    def _save(self, urgent: bool = False) -> None:
        state, keep = self._state, self._settings.keep_checkpoints
        self._everyone.before_checkpoint()
        self._attempt(lambda: self._folder.checkpoints.save(state.checkpoint(), keep))
        self._attempt(lambda: self._folder.upload(may_wait=not (urgent or state.stopping)))
        self._saved_at, self._outdated = time.monotonic(), state.progress.validation_due
