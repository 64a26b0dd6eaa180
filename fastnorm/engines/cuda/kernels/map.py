"""Kernels that send each value through a curve.

`faults` is the address of a cell that receives the lowest address of a fault. If it is 0, or the
kernel is not `checked`, a fault is written as the infinity that it is.
"""

from typing import Any, NamedTuple

from fastnorm.core.dtypes import FLOAT32, FLOAT64, overflow_limit
from fastnorm.core.types import DType
from fastnorm.engines.faults import UNUSABLE
from fastnorm.formulas import single
from fastnorm.formulas.curves import Curve, Values, is_fault
from fastnorm.formulas.ops import INF
from ..grid import BATCH, Grid
from ..runtime import cuda, gpu, kernel
from . import indexing
from .indexing import ANY_LENGTH, read_integer, reals

_atomic_min = gpu.atomic_min
MAX_IN_REGISTERS = 4  # parameters of a feature; more are read from memory as they are needed


class Mapping(NamedTuple):
    source: DType
    target: DType
    vector: int
    owned: int  # features in a vector
    curve: Curve
    checked: bool

    @property
    def real(self) -> DType:
        """The type of the arithmetic, and of the parameters."""
        return FLOAT32 if self.curve in single.CURVES else FLOAT64

    @property
    def limit(self) -> float:
        """The magnitude from which a result is stored as infinity."""
        return INF if self.real == FLOAT32 else overflow_limit(self.target)


@gpu.device_function
def is_refused(faults: int) -> bool:
    """Whether a kernel before this one could not fit some feature."""
    return faults != 0 and read_integer(faults, 0) == UNUSABLE


def vector_mapper(mapping: Mapping) -> Any:
    """`map_vector(values, parameters, constants, address, faults)` stores a vector's results."""
    _, target, vector, owned, curve, checked = mapping
    real, store, itemsize = mapping.real, gpu.storer(target, vector), target.itemsize
    limit, as_real = mapping.limit, real.type

    @gpu.device_function
    def map_vector(
        values: Any, parameters: Any, constants: Values, address: int, faults: int
    ) -> None:
        results = cuda.local.array(vector, real)
        for i in range(vector):
            results[i] = curve(as_real(values[i]), parameters[i % owned], constants)
        if checked and faults:
            for i in range(vector):
                if is_fault(values[i], results[i], limit):
                    _atomic_min(faults, address + i * itemsize)
                    results[i] = values[i]
        store(address, results)

    return map_vector


def region_mapper(mapping: Mapping) -> Any:
    """`map_region(parameters, constants, grid, own, x, out, faults)` does a thread's rows."""
    vector, real, map_vector = mapping.vector, mapping.real, vector_mapper(mapping)
    load = indexing.batch_loader(mapping.source, vector, real)

    @gpu.device_function
    def map_region(
        parameters: Any, constants: Values, grid: Grid, own: Any, x: int, out: int, faults: int
    ) -> None:
        values = cuda.local.array((BATCH, vector), real)
        x_step, out_step = indexing.row_steps(grid)
        row = own.start
        while row < own.stop:
            run = indexing.run_at(row, own, grid, x, out)
            for done in range(0, run.rows, BATCH):
                load(values, run.x + done * x_step, x_step, run.rows - done)
                for b in range(BATCH):
                    if done + b < run.rows:
                        address = run.other + (done + b) * out_step
                        map_vector(values[0], parameters, constants, address, faults)
                    # Moving the batch up keeps it in registers even if this loop is not unrolled.
                    for later in range(1, BATCH):
                        for i in range(vector):
                            values[later - 1, i] = values[later, i]
            row = run.end

    return map_region


def _parameter_reader(owned: int, rows: int, real: DType) -> Any:
    """`read((fitted, grid, column))`: the parameters of each feature in a column."""
    read, itemsize = indexing.reader(real, real), real.itemsize

    @gpu.device_function
    def read_row(row: int, at: tuple[int, int]) -> tuple[float]:
        return (read(at[0], row * at[1]),)

    @gpu.device_function
    def view_rows(at: tuple[int, int]) -> Any:
        return (reals(at[0], ANY_LENGTH, 8 * at[1]),)

    copy_rows = indexing.tuple_maker(min(rows, MAX_IN_REGISTERS), read_row)
    in_registers = gpu.device_function(lambda at: (copy_rows(at),))
    read_rows = view_rows if rows > MAX_IN_REGISTERS else in_registers

    @gpu.device_function
    def read_feature(k: int, at: tuple[int, Grid, int]) -> Any:
        fitted, grid, column = at
        feature = indexing.feature_of(column * owned + k, grid)[0]
        return read_rows((fitted + itemsize * feature, grid.features))

    return indexing.tuple_maker(owned, read_feature)


@kernel
def map_kernel(mapping: Mapping, rows: int) -> Any:
    map_region, checked = region_mapper(mapping), mapping.checked
    read_parameters = _parameter_reader(mapping.owned, rows, mapping.real)

    def transform(
        grid: Grid, x: int, out: int, fitted: int, constants: Values, faults: int
    ) -> None:
        if checked and is_refused(faults):
            return
        for task in range(cuda.blockIdx.x, grid.tasks, cuda.gridDim.x):
            own = indexing.assignment_of(task, grid)
            if own.column < grid.columns:
                parameters = read_parameters((fitted, grid, own.column))
                map_region(parameters, constants, grid, own, x, out, faults)

    return transform
