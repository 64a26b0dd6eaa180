"""One `Stats`, used by several threads or across a fork."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastnorm as fn
from fastnorm import statistics

X = np.array([[0.0, 0.0], [2.0, 1.0], [1.0, 5.0]])


@pytest.mark.parametrize("name", ["cov", "corr"])
def test_a_result_is_of_one_moment_in_time(monkeypatch, name):
    s, evaluate = fn.stats(X, cov=True), statistics.evaluate
    expected = getattr(s, name)()

    def with_an_update_meanwhile(*arguments):
        s.update(9 * X[:, ::-1])
        return evaluate(*arguments)

    monkeypatch.setattr(statistics, "evaluate", with_an_update_meanwhile)
    assert_allclose(getattr(s, name)(), expected)
    assert s.count()[0] > 3


def test_first_updates_with_columns_in_different_orders(monkeypatch):
    s, both_ready, summarize = fn.Stats(cov=True), threading.Barrier(2), statistics.summarize_source

    def together(*arguments):
        summary = summarize(*arguments)
        both_ready.wait(60)
        return summary

    monkeypatch.setattr(statistics, "summarize_source", together)
    frame = pd.DataFrame(X, columns=["a", "b"])
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(s.update, [frame, frame[["b", "a"]]]))
    assert_allclose(s.cov(), frame[list(s.names)].cov(ddof=0))


@pytest.mark.skipif(sys.platform != "linux", reason="forks a threaded process")
def test_a_fork_during_an_update(python):
    script = """
        import os, signal, threading, fastnorm as fn
        from fastnorm import statistics
        s, merge = fn.stats([1.0]).update([2.0]), statistics.merge_summaries
        merging, go_on = threading.Event(), threading.Event()
        statistics.merge_summaries = lambda a, b: (merging.set(), go_on.wait(), merge(a, b))[2]
        threading.Thread(target=s.update, args=([9.0],)).start()
        merging.wait()
        statistics.merge_summaries = merge
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(s.update([3.0]).max()))
        go_on.set()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert python(script) == "3"


def test_many_names_are_matched_in_linear_work():
    class Name(str):
        comparisons, __hash__ = 0, str.__hash__

        def __eq__(self, other):
            Name.comparisons += 1
            return str.__eq__(self, other)

    names = tuple(Name(f"c{i}") for i in range(2000))
    summary = fn.stats(np.arange(2000.0)[None]).summary()
    summary = summary._replace(schema=summary.schema.named(names))
    assert summary.in_order(names[::-1]).moments[1, 0] == 1999
    assert Name.comparisons < 10 * len(names)
