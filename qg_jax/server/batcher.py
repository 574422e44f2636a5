"""The one thread that runs the model. Requests that wait together are searched together."""

import queue
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field

from qg_jax.generation.options import Options
from qg_jax.generation.pipeline import Pipeline, Progress
from qg_jax.generation.questions import Outcome
from qg_jax.generation.requests import Request


@dataclass
class _Job:
    request: Request
    wanted: Options
    progress: Progress
    result: Future[Outcome] = field(default_factory=Future)


class Batcher:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._waiting = pipeline, queue.SimpleQueue[_Job | None]()
        self._thread = threading.Thread(target=self._work, name="model", daemon=True)
        self._thread.start()

    def submit(self, request: Request, wanted: Options, progress: Progress) -> Future[Outcome]:
        """Cancelling the result before its turn saves the work."""
        self._waiting.put(job := _Job(request, wanted, progress))
        return job.result

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def _work(self) -> None:
        while True:
            taken = [self._waiting.get()]
            taken += [self._waiting.get() for _ in range(self._waiting.qsize())]
            jobs = [job for job in taken if job and job.result.set_running_or_notify_cancel()]
            for wanted in dict.fromkeys(job.wanted for job in jobs):
                self._answer([job for job in jobs if job.wanted == wanted])
            if None in taken:
                return

    def _answer(self, jobs: list[_Job]) -> None:
        def progress(stage: str, done: int, total: int) -> None:
            for job in jobs:
                job.progress(stage, done, total)

        try:
            outcomes = self._pipeline.ask_together(
                [x.request for x in jobs], jobs[0].wanted, progress
            )
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result.set_exception(error)
            else:  # One request's fault must not fail the others.
                for job in jobs:
                    self._answer([job])
        else:
            for job, outcome in zip(jobs, outcomes, strict=True):
                job.result.set_result(outcome)
