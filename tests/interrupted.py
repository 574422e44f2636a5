"""python -m tests.interrupted SIGNAL MOMENT STAGE STEP ARGUMENTS...

Runs qg-jax, which sends itself a real signal during a `step`, when that step's checkpoint is half
written (`save`), or when an outdated checkpoint is half deleted after it (`prune`).
"""

import os
import signal
import sys
from pathlib import Path

from qg_jax import main
from qg_jax.training.step import TrainStep

name, moment, stage, step = sys.argv[1:5]
del sys.argv[1:5]
feed, call, numbers, reached = TrainStep.feed, TrainStep.__call__, {}, set()


def strike(now, folder=None):
    if now == moment and (stage, int(step)) in reached:
        reached.clear()
        if folder:
            max(Path(folder).glob("state/**/d/*"), key=os.path.getsize).write_bytes(b"half")
        os.kill(os.getpid(), signal.Signals[name])


def feeding(self, batches, schedule):
    fed = feed(self, batches, schedule)
    numbers[id(fed)] = schedule[0].step + 1
    return fed


def stepping(self, state, frozen, fed, span):
    reached.add((self.stage, numbers[id(fed)]))
    strike("step")
    return call(self, state, frozen, fed, span)


def audit(event, arguments):
    if event == "os.rename" and Path(arguments[1]).name == step:
        strike("save", arguments[0])
    if event == "shutil.rmtree" and Path(arguments[0]).name.isdecimal():
        strike("prune", arguments[0])


TrainStep.feed, TrainStep.__call__ = feeding, stepping
sys.addaudithook(audit)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
main.run()
