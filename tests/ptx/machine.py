"""A grid of threads that runs a program. A register is an array with an element for each thread.

The threads that are furthest behind always go next, together, so they meet again after a branch.
"""

import collections
import re

import numpy as np

from tests.ptx.arithmetic import OPERATIONS, input_types, numpy_type
from tests.ptx.memory import KernelError, SharedMemory

BLOCK, WARP = 128, 32
_UNSET = 0xDEADBEEFDEADBEEF


def kind_of(instruction):
    """How an instruction is counted. Moves and arguments cost nothing once it is assembled."""
    if instruction.name in ("mov", "cvta") or "param" in instruction.modifiers:
        return "free"
    computes = instruction.name not in ("ld", "st", "selp")
    return "float64" if computes and "f64" in instruction.types else "other"


class Machine:
    def __init__(self, program, blocks, arguments, memory):
        self.program, self.memory, self.counts = program, memory, collections.Counter()
        count = blocks * BLOCK
        self.next = np.zeros(count, int)  # each thread's instruction
        self.done, self.waiting = np.zeros((2, count), bool)
        self.registers = collections.defaultdict(lambda: np.full(count, _UNSET, np.uint64))
        self.registers["%ctaid.x"], self.registers["%tid.x"] = divmod(
            np.arange(count, dtype=np.uint64), BLOCK
        )
        self.fixed = {"%ntid.x": BLOCK, "%nctaid.x": blocks}
        self.fixed |= zip(program.parameters, arguments, strict=True)
        self.fixed |= {name: memory.add(x).ctypes.data for name, x in program.constants.items()}
        used = 0
        for name, size in program.shared.items():
            self.fixed[name], used = used, used + -(-size // 16) * 16
        self.shared = SharedMemory(used, blocks, BLOCK)

    def _constant(self, operand):
        if re.match(r"0[dDfF][0-9A-Fa-f]{8}", operand):  # a float's bits
            return int(operand[2:], 16)
        if re.match(r"-?\d", operand):
            return int(operand.rstrip("U"), 0) % 2**64
        return self.fixed.get(operand)

    def read(self, operand, kind, threads):
        if operand[0] == "!":
            return ~self.read(operand[1:], kind, threads)
        if operand in self.registers or (constant := self._constant(operand)) is None:
            bits = self.registers[operand][threads]
        else:
            bits = np.full(len(threads), constant, np.uint64)
        dtype = numpy_type(kind)
        return bits != 0 if kind == "pred" else bits.astype(f"u{dtype.itemsize}").view(dtype)

    def write(self, register, values, threads):
        bits = values.view(f"u{values.itemsize}") if values.dtype.kind == "f" else values
        self.registers[register][threads] = bits.astype(np.uint64)

    def _cells(self, instruction, place, count, threads, writing):
        base, _, offset = place.strip("[]").partition("+")
        addresses = self.read(base, "s64", threads) + int(offset or 0)
        space = self.shared if "shared" in instruction.modifiers else self.memory
        return space.cells(addresses, numpy_type(instruction.types[0]), count, threads, writing)

    def _load(self, instruction, threads):
        target, place = instruction.operands
        if "param" in instruction.modifiers:
            return self.write(
                target, self.read(place[1:-1], instruction.types[0], threads), threads
            )
        targets = target if isinstance(target, tuple) else (target,)
        cells, first = self._cells(instruction, place, len(targets), threads, False)
        for i, register in enumerate(targets):
            self.write(register, cells[first + i], threads)

    def _store(self, instruction, threads):
        place, source = instruction.operands
        sources = source if isinstance(source, tuple) else (source,)
        cells, first = self._cells(instruction, place, len(sources), threads, True)
        for i, register in enumerate(sources):
            cells[first + i] = self.read(register, instruction.types[0], threads)

    def _atomic(self, instruction, threads):
        *target, place, source = instruction.operands
        cells, indices = self._cells(instruction, place, 1, threads, True)
        values = self.read(source, instruction.types[0], threads)
        (operation,) = {"add", "min"}.intersection(instruction.modifiers)
        before, pending = np.empty_like(values), np.arange(len(threads))
        while len(pending):  # one thread for each cell at a time
            chosen = np.unique(indices[pending], return_index=True)[1]
            now, pending = pending[chosen], np.delete(pending, chosen)
            before[now] = cells[indices[now]]
            cells[indices[now]] = OPERATIONS[operation](instruction, before[now], values[now])
        if target:
            self.write(target[0], before, threads)

    def _repack(self, instruction, threads):
        """A move between one register and several narrower ones."""
        (target, source), (kind,) = instruction.operands, instruction.types
        pieces = target if isinstance(target, tuple) else source
        narrow = f"b{int(kind[1:]) // len(pieces)}"
        if pieces is source:
            parts = np.stack([self.read(piece, narrow, threads) for piece in pieces], axis=1)
            return self.write(target, parts.view(numpy_type(kind))[:, 0], threads)
        parts = self.read(source, kind, threads)[:, None].view(numpy_type(narrow))
        for piece, part in zip(pieces, parts.T, strict=True):
            self.write(piece, part, threads)

    def _execute(self, instruction, threads):
        in_memory = {"ld": self._load, "st": self._store, "atom": self._atomic, "red": self._atomic}
        if instruction.name in in_memory:
            return in_memory[instruction.name](instruction, threads)
        if any(isinstance(operand, tuple) for operand in instruction.operands):
            return self._repack(instruction, threads)
        target, *sources = instruction.operands
        pairs = zip(sources, input_types(instruction), strict=False)
        inputs = [self.read(source, kind, threads) for source, kind in pairs]
        self.write(target, OPERATIONS[instruction.name](instruction, *inputs), threads)

    def _advance(self, threads, at):
        """Run threads from one instruction up to a branch, a wait, or a place where others join."""
        joins = self.program.labels.values()
        while True:
            instruction, active = self.program.instructions[at], threads
            self.counts[kind_of(instruction)] += len(threads)
            if instruction.guard:
                active = threads[self.read(instruction.guard, "pred", threads)]
            if instruction.name in ("bar", "barrier", "shfl"):
                self.next[threads], self.next[active], self.waiting[active] = at + 1, at, True
                return
            at += 1
            if instruction.name == "bra":
                self.next[threads] = at
                self.next[active] = self.program.labels[instruction.operands[0]]
                return
            if instruction.name == "ret":
                self.next[threads], self.done[active] = at, True
                return
            if len(active):
                self._execute(instruction, active)
            if at in joins:
                self.next[threads] = at
                return

    def _release(self):
        """Let through each block or warp whose threads all wait at one barrier or shuffle."""
        released = False
        for at in np.unique(self.next[self.waiting]):
            instruction = self.program.instructions[at]
            size = WARP if instruction.name == "shfl" else BLOCK
            complete = (self.waiting & (self.next == at)).reshape(-1, size).all(axis=1)
            threads = np.flatnonzero(complete.repeat(size))
            if instruction.name == "shfl":
                target, source, bit, *_ = instruction.operands
                assert "bfly" in instruction.modifiers
                partners = threads ^ self.read(bit, "s32", threads) % WARP
                self.write(target.split("|")[0], self.read(source, "b32", partners), threads)
            else:
                self.shared.barrier(complete)
            self.next[threads], self.waiting[threads] = at + 1, False
            released |= bool(len(threads))
        if not released:
            raise KernelError("threads wait at different barriers or shuffles")

    @np.errstate(all="ignore")
    def run(self):
        while not self.done.all():
            if (ready := ~(self.done | self.waiting)).any():
                at = self.next[ready].min()
                self._advance(np.flatnonzero(ready & (self.next == at)), at)
            else:
                self._release()
        return self.counts
