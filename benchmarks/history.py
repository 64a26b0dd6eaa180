"""fastnorm's side of the table, for asv to track from commit to commit."""

import re

from benchmarks.job import FULL_SIZE, Job
from benchmarks.jobs import JOBS


def _suite(name: str, job: Job) -> type:
    inputs = {str(source): source for source in job.inputs}

    class Suite:
        params = (list(inputs),)
        param_names = ("input",)

        def setup(self, label: str) -> None:
            self.call = job.ours(inputs[label].make(FULL_SIZE))
            self.call()

        def time_call(self, label: str) -> None:
            self.call()

    Suite.__name__ = name
    return Suite


for _job in JOBS.values():
    _name = re.sub(r"\W", "", _job.name.title())
    globals()[_name] = _suite(_name, _job)
