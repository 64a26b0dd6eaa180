"""A stand-in H100 of one multiprocessor: numba-cuda compiles for it, and `Machine` runs it."""

import collections
import contextlib
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np

from fastnorm import engines
from tests.backends import HostMemoryAsDevice
from tests.ptx.machine import Machine
from tests.ptx.memory import GlobalMemory
from tests.ptx.syntax import parse

SM_90 = 9, 0
_HOST_SIDE = "enter", "leave", "current_device", "device_of", "multiprocessors", "describe"
_HOST_SIDE += "new_stream", "is_capturing", "allocate_pinned", "copy_to_device", "copy_to_host"
_compiled = {}


class Card:
    def __init__(self):
        self.memory, self.operations, self.waits = GlobalMemory(), collections.Counter(), 0
        self.launched = []  # each launch's PTX

    def put(self, x):
        return HostMemoryAsDevice(self.memory.add(x))

    def launch(self, kernel, blocks, arguments):
        from fastnorm.engines.cuda.runtime import gpu

        structure, words = gpu.packed(arguments)
        if (kernel, structure) not in _compiled:
            text = kernel.library(structure).get_lto_ptx().rstrip("\0")
            _compiled[kernel, structure] = text, parse(text)
        text, program = _compiled[kernel, structure]
        self.launched.append(text)
        values = np.frombuffer(words, np.uint64).tolist()
        self.operations += Machine(program, blocks, values, self.memory).run()


def _compiling_with_no_device():
    from fastnorm.engines.cuda.runtime import launch

    codegen, dispatcher = (sys.modules[f"numba.cuda.{name}"] for name in ("codegen", "dispatcher"))
    yield launch, "capability", lambda: SM_90
    yield dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=SM_90)
    yield dispatcher._Kernel, "bind", lambda self: None
    yield codegen.CUDACodeLibrary, "_ensure_cc", lambda self, cc=None: SM_90


def _in_place_of_the_driver(card):
    from fastnorm.engines.cuda.runtime import driver, memory, simulator

    def allocate(*arguments):
        allocation = simulator.allocate(*arguments)
        card.memory.add(allocation.memory).ravel("K").view(np.uint8)[...] = 255
        return allocation

    def wait(stream):
        card.waits += 1

    yield from ((driver, name, getattr(simulator, name)) for name in _HOST_SIDE)
    yield driver, "allocate", allocate
    yield driver, "synchronize", wait
    yield simulator, "synchronize", wait
    yield driver.Kernel, "launch", lambda own, _, __, blocks, *rest: card.launch(own, blocks, rest)
    yield memory, "_per_thread", type(memory._per_thread)()
    yield memory, "_per_stream", {}
    yield engines, "_no_gpu", lambda: None


@contextlib.contextmanager
def plugged_in():
    from fastnorm.engines.jobs import UNCHANGED

    with contextlib.ExitStack() as undo:
        for patch in *_in_place_of_the_driver(card := Card()), *_compiling_with_no_device():
            undo.enter_context(mock.patch.object(*patch))
        undo.callback(engines.on_gpu.cache_clear)
        undo.callback(UNCHANGED.prepared.clear)
        undo.callback(UNCHANGED.layouts.clear)
        yield card
