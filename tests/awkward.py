"""The one generator of awkward arrays: every type, memory layout, axis and kind of gap."""

from typing import NamedTuple

import numpy as np

DTYPES = [
    "?",
    "i1",
    "u1",
    "i2",
    "u2",
    "i4",
    "u4",
    "i8",
    "u8",
    "f2",
    "f4",
    "f8",
    ">f4",
    ">i2",
    ">f8",
]


def _every_other(x):
    larger = np.zeros([2 * size for size in x.shape], x.dtype, order="F")
    view = larger[(slice(1, None, 2),) * x.ndim]
    view[...] = x
    return view


def _padded(x):
    view = np.zeros([size + 3 for size in x.shape], x.dtype)[(slice(1, -2),) * x.ndim]
    view[...] = x
    return view


def _record_field(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def _read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


# Each returns the same values in different memory.
LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "sliced": _every_other,
    "padded": _padded,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "rolled": lambda x: np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1),
    "unaligned": _record_field,
    "readonly": _read_only,
}


def values(shape, dtype="f4", seed=0, missing=0.0):
    """Random values away from zero. `missing` is the share that is NaN."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.4
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        drawn = rng.integers(limits.min, limits.max, shape, dtype.newbyteorder("="), endpoint=True)
        return drawn.astype(dtype)
    x = rng.normal(40, 3, shape).astype(dtype)
    x[rng.random(shape) < missing] = np.nan
    return x


class Case(NamedTuple):
    shape: tuple
    axis: object = 0
    dtype: str = "f4"
    layout: str = "C"
    missing: float = 0.0

    def array(self):
        return LAYOUTS[self.layout](values(self.shape, self.dtype, missing=self.missing))

    def __str__(self):
        return "-".join(map(str, self)).replace(" ", "")


SMALL = [
    *(Case((37, 5), 0, dtype) for dtype in DTYPES),
    *(Case((5, 37), 1, dtype) for dtype in ("u1", "f2", "f8")),
    *(Case((19, 21), axis, layout=name) for name in LAYOUTS for axis in (0, 1)),
    *(Case((3, 4, 5), axis, layout=name) for name in ("F", "rolled") for axis in (0, 1, (0, 2))),
    *(Case((2, 3, 4, 5), axis, layout="padded") for axis in (None, -1, (1, 2), (0, 2, 3))),
    *(Case(shape) for shape in [(1,), (33,), (1, 1), (1, 40), (2, 17), (150, 1), (131, 3)]),
    *(Case((41, 18), axis, "f8", missing=share) for axis in (0, 1) for share in (0.1, 0.95)),
    Case((3, 140, 3), 1),
    Case((131, 3), 0, "u1"),
    Case((70, 2), 1),
]
# Big enough for several tasks, strips, bands and runs, each with a ragged end.
LARGE = [
    *(Case((300_007 // width, width), missing=0.02) for width in (1, 3, 4, 17, 64, 100, 1100)),
    *(Case((20_011, 19), axis, layout=name) for name in ("F", "sliced") for axis in (0, None)),
    *(Case((6, 70, 90, 3), axis, "u1") for axis in ((0, 1, 2), (1, 2), (1, 2, 3))),
    *(Case((9, 3, 60, 70), (0, 2, 3), layout=name) for name in ("C", "padded")),
    *(Case((300, 7, 5), axis, missing=0.02, layout="sliced") for axis in ((0, 2), None)),
    *(Case((2, 300, 3, 4), axis) for axis in ((1, 3), (0, 1, 3))),
    Case((5, 7, 300), (0, 2), layout="F"),
    Case((9, 17_000), dtype="f8"),
    Case((130, 1300), dtype="f8"),
    Case((5003, 33), 1),
    Case((1435, 5), 1, missing=0.05),
    Case((11, 158), 0, "u1", "F"),
    Case((3, 150_001), 1, missing=0.5),
]
