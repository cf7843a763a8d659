"""MLflow. MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME say where the run goes."""

import time
from collections.abc import Sequence

import mlflow
from mlflow.entities import Metric

from heptrkx.training.trackers import Point, TrackedRun

_LONGEST_PARAMETER = 500  # characters, on any server


class MlflowTracker:
    def __init__(self, run: TrackedRun) -> None:
        active = mlflow.start_run(run.id, run_name=None if run.id else run.name)
        self.id, self._client = active.info.run_id, mlflow.MlflowClient()
        self.last_step = int(active.data.metrics.get("step", 0))
        # A parameter cannot be changed, so those of the first job stay.
        new = {key: value for key, value in run.settings.items() if key not in active.data.params}
        mlflow.log_params({key: str(value)[:_LONGEST_PARAMETER] for key, value in new.items()})

    def send(self, points: Sequence[Point]) -> None:
        now, last = int(1000 * time.time()), points[-1][0]
        metrics = [Metric(k, v, now, step) for step, values in points for k, v in values.items()]
        self._client.log_batch(self.id, [*metrics, Metric("step", last, now, last)])

    def end(self, finished: bool, failed: bool) -> None:
        mlflow.end_run("FINISHED" if finished else "FAILED" if failed else "KILLED")
