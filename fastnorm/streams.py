"""Z-scores against the recent past: over a window, with decaying weights, or over all so far."""

import copy
import functools
import math
import threading
from numbers import Integral
from typing import Any

import numpy as np

from fastnorm import engines
from fastnorm.arrays.device import DeviceArray
from fastnorm.arrays.frames.choice import choice_of
from fastnorm.arrays.sparse import SparseMatrix
from fastnorm.core import archive, arguments
from fastnorm.core import groups as grouping
from fastnorm.core.compilers import uncompiled
from fastnorm.core.schema import Schema, as_axes
from fastnorm.core.slabs import matrix_of, matrix_shape, write_back
from fastnorm.core.types import AxisLike, ColumnNames, Data, File, Floats, FloatType, PathLike
from fastnorm.engines.cpu.grouped import GroupedEngine
from fastnorm.engines.cpu.moving import MovingEngine
from fastnorm.engines.cpu.runtime.threads import beside_readers
from fastnorm.engines.moving import BLOCK_ROWS, PLACE_ROWS, Scores
from fastnorm.formulas import rules
from fastnorm.formulas.moments import Moments
from fastnorm.formulas.moving import Past, Rule, freedom_of
from fastnorm.scaling import Scaling
from fastnorm.sources import open_source
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.files import FileSource
from fastnorm.sources.files import source as as_files
from fastnorm.sources.memory import InMemory, Stream
from fastnorm.sources.source import Reading, Source


class _State:
    """What a stream has seen. Slots are in the order in which their groups arrived."""

    def __init__(self, scores: Scores, lasting: bool) -> None:
        self.scores, self.lasting = scores, lasting  # whether a later chunk may follow
        self.schema: Schema | None = None
        self.states, self.seen = np.zeros((0, scores.state_rows, 0)), np.zeros(0, np.int64)
        self.slots = np.zeros(0, np.int64)  # of the schema's groups

    def _slots_for(self, groups: grouping.Groups | None, features: int) -> tuple[Any, Any]:
        """Their slots, and the groups so far. Nothing changes unless there is room."""
        known = self.schema and self.schema.groups
        if not groups:
            both, places, everything = None, np.zeros(1, int), np.zeros(1, int)
        elif known and (places := grouping.places_in(known, groups)).min(initial=0) >= 0:
            return self.slots[places], known
        else:
            both, old, places = grouping.union(known or groups, groups)
            everything = np.full(both.size, -1)
            everything[old[: len(self.slots)]] = self.slots
            everything[everything < 0] = np.arange(len(self.slots), both.size)
        if len(everything) > len(self.states):
            room = max(len(everything), 3 * len(self.states) // 2)
            states, seen = self.scores.states(room, features), np.zeros(room, np.int64)
            if len(self.states):
                states[: len(self.states)], seen[: len(self.seen)] = self.states, self.seen
            self.states, self.seen = states, seen
        self.slots = everything
        return everything[places], both

    def write(self, chunk: Chunk, x: Any, out: Any) -> None:
        scores, keys = self.scores, chunk.keys
        rows, features = matrix_shape(chunk.x.shape, chunk.axes)
        if not self.lasting and scores.window >= rows:  # it then holds all earlier values
            self.scores = scores = scores._replace(window=0)
            self.states = np.zeros((0, scores.state_rows, 0))
        engine = engines.choose_moving(x, scores, chunk.axes)
        if not keys:
            self._slots_for(None, features)
            engine.of_one_series(x, out, self.states, int(self.seen[0]))
            self.seen += rows
            self.schema = self.schema or chunk.schema._replace(automatic=False)
            return
        codes = GroupedEngine(keys.codes, keys.groups.size).codes(chunk.x, chunk.axes)
        order, starts = grouping.in_order(codes, keys.groups.size)
        if len(order) and self.lasting:
            slots, groups = self._slots_for(keys.groups, features)
            engine.of_many_series(x, out, order, starts, (self.states, slots, self.seen[slots]))
            self.seen[slots] += np.diff(starts)
            self.schema = (self.schema or chunk.schema)._replace(automatic=False, groups=groups)
        elif len(order):
            engine.of_many_series(x, out, order, starts, None)
        if len(order) < len(codes):
            engine.blank(out, np.flatnonzero(codes < 0))


def _step(dtype: Any, state: _State, chunk: Chunk, out: Data) -> Data:
    if isinstance(chunk.x, SparseMatrix):
        raise TypeError("a moving z-score needs dense data")
    if len(chunk.axes) > 1:
        raise ValueError(
            f"a moving z-score runs along one axis, and x of shape {chunk.x.shape} has "
            f"{len(chunk.axes)} that are no features"
        )
    if state.schema and bool(state.schema.groups) != bool(chunk.keys):
        raise ValueError("by must be given for all of a stream, or for none of it")
    result, target = chunk.output(out, dtype, engines.choose_strided(chunk.x))
    x = chunk.gathered().x
    if x.size and isinstance(x, DeviceArray):
        state.write(chunk, x, target)
    elif x.size:
        x = x if chunk.mask is None else np.where(chunk.mask, np.nan, x)
        matrix = matrix_of(target, chunk.axes)
        state.write(chunk, matrix_of(x, chunk.axes), matrix)
        write_back(matrix, target, chunk.axes)
    return result


class Moving:
    """`moving` over a stream: each call takes the next samples, and gives their z-scores.

    The first chunk sets the features, so a lone first sample needs its batch axis.

    >>> m = Moving(window=2)
    >>> m([[1.0], [3.0]]).ravel(), m([2.0])
    (array([nan,  1.]), array([-1.]))
    """

    def __init__(
        self,
        axis: AxisLike = 0,
        *,
        window: int | None = None,
        halflife: float | None = None,
        min_count: int = 2,
        ddof: float = 0,
        eps: float = 0,
        clip: float | None = None,
        by: ColumnNames = None,
        columns: ColumnNames = None,
        exclude: ColumnNames = None,
    ) -> None:
        if (axes := as_axes(axis)) is None or len(axes) != 1:
            raise ValueError(f"axis must be the one axis of time, not {axis!r}")
        if window is not None and halflife is not None:
            raise ValueError("give window or halflife, not both")
        if window is not None and not (isinstance(window, Integral) and window >= 2):
            raise ValueError(
                f"window must be a whole number of samples, at least 2, not {window!r}"
            )
        for name, value in ("halflife", halflife), ("clip", clip):
            if value is not None and (
                isinstance(value, bool) or not arguments.non_negative(value, name)
            ):
                raise ValueError(f"{name} must be a positive number or None, not {value!r}")
        if not (isinstance(min_count, Integral) and 1 <= min_count <= (window or min_count)):
            raise ValueError(
                f"min_count must be a whole number from 1 up to any window, not {min_count!r}"
            )
        if by is not None and not (
            isinstance(by, str)
            or (isinstance(by, list | tuple) and all(isinstance(name, str) for name in by))
        ):
            raise TypeError(
                "by must name columns here; pass labels with each chunk, as m(chunk, by=labels)"
            )
        numbers = (arguments.non_negative(*each) for each in ((ddof, "ddof"), (eps, "eps")))
        rule = Rule(
            2 ** (-1 / halflife) if halflife else 1.0,
            float(min_count),
            *numbers,
            float(clip or math.inf),
        )
        self._start(
            axes,
            choice_of(columns, exclude)._replace(by=choice_of(by, None).named),
            Scores(int(window or 0), rule),
        )

    def _start(self, axes: Any, choice: Any, scores: Scores) -> None:
        self._axes, self._choice, self._state = axes, choice, _State(scores, True)
        self._lock, self._shortcuts = threading.Lock(), dict[Any, Any]()

    def _open(
        self, data: Data, by: Data, never: tuple[type[Source], ...], **options: Any
    ) -> Source:
        schema, choice = self._state.schema, self._choice
        reading = Reading(self._axes, schema, choice, transforming=True, **options)
        if by is not None or (schema and schema.groups and not choice.by):
            reading = reading.grouped(by, data)
        return open_source(data, reading, never)

    @uncompiled
    def __call__(
        self, chunk: Data, *, by: Data = None, out: Data = None, dtype: FloatType = None
    ) -> Data:
        """The z-scores of the next samples. If it fails, nothing changes."""
        with self._lock:
            plain = type(chunk) is np.ndarray and by is out is dtype is None
            if plain and (
                shortcut := self._shortcuts.get((chunk.shape, chunk.strides, chunk.dtype))
            ):
                run, series, rows = shortcut
                series[0, 3] = self._state.seen[0]
                run(chunk, result := np.empty_like(chunk), self._state.states)
                self._state.seen[0] += rows
                return result
            opened = self._open(chunk, by, (Stream, FileSource))
            state, result = opened.scan(functools.partial(_step, dtype), self._state, out)
            self._state = state if isinstance(state, _State) else state.compute()
            if plain:
                self._remember(chunk, result, opened)
            return result

    def _remember(self, x: Any, result: Any, opened: Any) -> None:
        """A small array laid out like this one will skip the checks, which cost more than a row."""
        schema, axes = self._state.schema, opened.chunk.axes
        if (
            not schema
            or schema.missing
            or schema.groups
            or result.dtype != x.dtype
            or not 0 < x.size < 2**14
            or len(self._shortcuts) > 16
        ):
            return
        matrices = matrix_of(x, axes), matrix_of(result, axes)
        if all(map(np.may_share_memory, matrices, (x, result))):
            series = np.array([[0, len(matrices[0]), 0, 0, 0]], np.int64)
            run = MovingEngine(*self._state.scores).prepare(*matrices, self._state.states, series)
            self._shortcuts[x.shape, x.strides, x.dtype] = run, series, len(matrices[0])

    def apply(
        self,
        source: Data,
        destination: PathLike,
        *,
        by: Data = None,
        overwrite: bool = False,
        dtype: FloatType = None,
        progress: bool | None = None,
    ) -> None:
        """Go on through files, in order, into one file. If it fails, nothing changes."""
        with self._lock:
            files = self._open(as_files(source), by, (), progress=progress)
            state = copy.deepcopy(self._state)
            assert isinstance(files, FileSource)
            with files.staged(destination, overwrite) as path, beside_readers():
                files.scan(functools.partial(_step, dtype), state, path)
            self._state = state

    def _moments(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Each feature's count, mean, sum of squares and divisor."""
        state, scores = self._state, self._state.scores
        states = state.states[state.slots]
        if not scores.window:
            past = Past(*states.transpose(1, 0, 2))
            return (
                past.values,
                past.last + past.offset,
                past.m2,
                freedom_of(past, 1 / past.weight, scores.rule.ddof),
            )
        values = states[:, BLOCK_ROWS::PLACE_ROWS]
        values[np.arange(scores.window) >= state.seen[state.slots, None]] = np.nan
        m = Moments(*engines.cpu.moments(values, None, None, (1,)))
        return m.weight, m.mean, m.m2, m.weight - scores.rule.ddof

    @np.errstate(all="ignore")
    def freeze(self) -> Scaling:
        """The fixed transform of its present mean and deviation, as for evaluation."""
        with self._lock:
            if not (schema := self._state.schema):
                raise ValueError("it has seen no data")
            (count, mean, m2, freedom) = map(np.ravel, self._moments())
            rule = self._state.scores.rule
        std = np.sqrt(m2 / freedom + rule.eps)
        scale = np.where(rules.is_constant(mean - std, mean + std) & (rule.eps == 0), 1, std)
        known = (count >= rule.min_count) & (freedom > 0) & np.isfinite(mean + std)
        curve: Any = (
            ("linear", ()) if rule.clip == math.inf else ("clipped_linear", (-rule.clip, rule.clip))
        )
        return Scaling(
            "standard", schema, curve[0], np.where(known, [mean, scale], np.nan), curve[1]
        )

    def __repr__(self) -> str:
        (window, rule), schema = self._state.scores, self._state.schema
        past = (
            f"window={window}"
            if window
            else "expanding"
            if rule.decay == 1
            else f"halflife={-1 / math.log2(rule.decay):g}"
            if rule.decay
            else "no memory"
        )
        seen = (
            f"after {self._state.seen.sum():,} samples shaped {schema}{schema.described()}"
            if schema
            else "with no data yet"
        )
        return f"<Moving {past}, {seen}>"

    def save(self, path: File) -> None:
        """Write an `.npz` that `fastnorm.load` reads, to go on from here."""
        archive.write(path, self.__getstate__())

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types, which `fastnorm.from_dict` reads."""
        return archive.to_dict(self.__getstate__())

    def __getstate__(self) -> archive.Members:
        with self._lock:
            state, choice = self._state, self._choice
            states, (axis,) = state.states[state.slots], self._axes
            members = {
                "window": state.scores.window,
                "rule": np.array(state.scores.rule),
                "seen": state.seen[state.slots],
            }
            members |= {"axis_names" if isinstance(axis, str) else "axis": np.array([axis])}
            members |= {
                "columns": choice.named,
                "exclude": choice.excluded or None,
                "label_columns": choice.by,
            }
            return archive.members_of(
                "moving",
                state.schema,
                **members,
                states=states.reshape(-1, max(states.shape[2], 1)),
            )

    def __setstate__(self, members: archive.Members) -> None:
        saved = archive.Saved(members)
        window = int(saved.number("window"))
        rule = Rule(*saved.vector("rule", len(Rule._fields)).tolist())
        axes = saved.integers("axis") if "axis" in saved else saved.texts("axis_names")
        saved.require(
            window >= 0 and 0 <= rule.decay <= 1 and min(rule) >= 0 and len(axes or ()) == 1,
            "its options are out of range",
        )
        choice = choice_of(saved.texts("columns"), saved.texts("exclude"))._replace(
            by=saved.texts("label_columns")
        )
        self._start(axes, choice, Scores(window, rule))
        if "shape" in saved:
            state = self._state
            state.schema = schema = saved.schema()
            count = schema.groups.size if schema.groups else 1
            features = math.prod(schema.sample_shape)
            states = saved.matrix("states", count * state.scores.state_rows, features)
            state.states, state.seen = (
                states.reshape(count, -1, features).copy(),
                np.array(saved.integers("seen"), np.int64),
            )
            state.slots = np.arange(count)
            saved.require(
                len(state.seen) == count
                and (state.seen >= 0).all()
                and schema.shape.count(None) == 1,
                "'seen' does not fit",
            )

    def once(self, x: Data, by: Data, out: Data, dtype: FloatType) -> Data:
        # With no state left behind, which for many groups would be large.
        opened = self._open(x, by, (Stream, FileSource))
        self._state.lasting = not isinstance(opened, InMemory)
        return opened.scan(functools.partial(_step, dtype), self._state, out)[1]


@uncompiled
def moving(
    x: Data,
    axis: AxisLike = 0,
    *,
    window: int | None = None,
    halflife: float | None = None,
    min_count: int = 2,
    ddof: float = 0,
    eps: float = 0,
    clip: float | None = None,
    by: Data = None,
    out: Data = None,
    dtype: FloatType = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Data:
    """Each sample's z-score among itself and earlier ones along `axis`. It never looks ahead.

    Those are the last `window`, or all with the weights 2 ** (-age / halflife), or else all alike.
    NaN is skipped, and the result is NaN until there are `min_count` values. `by` labels separate
    series. `ddof`, `eps` and `clip` are as in `fit.standard`.

    >>> moving([1.0, 3.0, 3.0, 1e15, 2.0, 4.0], window=2)
    array([nan,  1.,  0.,  1., -1.,  1.])
    """
    options: Any = {"window": window, "halflife": halflife, "min_count": min_count, "ddof": ddof}
    m = Moving(axis, **options, eps=eps, clip=clip, columns=columns, exclude=exclude)
    return m.once(x, by, out, dtype)
