"""fastnorm's side of the table, for asv to track from commit to commit."""

import re

import fastnorm as fn
from benchmarks.job import FULL_SIZE, Job, Table
from benchmarks.jobs import JOBS
from benchmarks.startup import FIRST_RESULT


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


class Startup:
    """Each `timeraw` script runs in a new process."""

    def setup(self) -> None:
        exec(FIRST_RESULT, {})  # fills the cache

    def timeraw_import(self) -> str:
        return "import fastnorm; fastnorm.stats"

    def timeraw_first_result(self) -> str:
        return FIRST_RESULT

    def timeraw_compile(self) -> tuple[str, str]:
        empty_cache = (
            "import os, tempfile; folder = tempfile.TemporaryDirectory(); "
            "os.environ['NUMBA_CACHE_DIR'] = folder.name; import fastnorm.fit"
        )
        return FIRST_RESULT, empty_cache


class Memory:
    def setup(self) -> None:
        self.x = Table(64).make(FULL_SIZE)

    def peakmem_stats(self) -> None:
        fn.stats(self.x)

    def peakmem_quantiles(self) -> None:
        fn.quantiles(self.x, 0.5)

    def peakmem_standardize_in_place(self) -> None:
        fn.standardize(self.x, out=self.x)

    def peakmem_fit_whitening(self) -> None:
        fn.fit.whiten(self.x)
