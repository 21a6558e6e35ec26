"""The callback that writes a run's TensorBoard events."""

import time
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto import event_pb2

from jaxrl.training.job import Job
from jaxrl.training.reporting import Point, finite_mean

_MOST_PLOTTED_SETTINGS = 64


class TensorBoard:
    """Each metric's mean over all members and, in a sweep, each setting's mean return."""

    def __init__(self, folder: Path, job: Job, first_step: int):
        folder.mkdir(parents=True, exist_ok=True)
        # SummaryWriter has a thread that dies on a full disk, and then blocks its caller for ever.
        self._writer = EventsWriter(str(folder / "events"), f".{time.time_ns()}")
        if first_step:
            # This makes TensorBoard drop the events that came after the checkpoint.
            restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
            self._writer.write_event(event_pb2.Event(step=first_step, session_log=restart))
        settings = job.members[:: job.run.seeds]
        shown = settings if 1 < len(settings) <= _MOST_PLOTTED_SETTINGS else []
        self._labels = [",".join(f"{name}={value}" for name, value in m.swept.items()) for m in shown]

    def __call__(self, point: Point) -> None:
        series = {name: values for name, values in point.items() if name != "env_steps"}
        for name in {"episode_return", "evaluation_return"} & point.keys() if self._labels else ():
            rows = point[name].reshape(len(self._labels), -1)
            series |= {f"{name}/{label}": row for label, row in zip(self._labels, rows, strict=True)}
        event = event_pb2.Event(wall_time=time.time(), step=int(point["env_steps"].max()))
        for name, values in series.items():
            if (mean := finite_mean(values)) is not None:
                event.summary.value.add(tag=name, simple_value=mean)
        self._writer.write_event(event)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
