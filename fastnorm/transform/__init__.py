"""`Transform`: what every fitted transform offers."""

import abc
import functools
from typing import Any, NoReturn

from numpy.typing import DTypeLike

from fastnorm.arrays.containers import Data
from fastnorm.core import archive as storage
from fastnorm.core.files import PathLike
from fastnorm.core.schema import Axes, Names, Pattern, axes_of, names_of
from fastnorm.sources import dask as clusters
from fastnorm.transform.files import convey


class Transform(abc.ABC):
    """An immutable, fitted transform. Make one with a `fastnorm.fit` function or `fastnorm.load`.

    >>> from fastnorm import fit
    >>> t = fit.minmax([[0, 10], [4, 30]])
    >>> t([1, 20])
    array([0.25, 0.5 ])
    >>> t.inverse([0.25, 0.5])
    array([ 1., 20.])
    """

    method: str  # what was fitted
    _pattern: Pattern
    _forward: Any
    _inverse: Any

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Transform is immutable; fit a new one")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    @property
    def axis(self) -> Axes:
        """The axes that were reduced in fitting, or None for all of them."""
        return axes_of(self._pattern)

    @property
    def names(self) -> Names:
        """The features' names, if it was fitted to a table."""
        return names_of(self._pattern)

    def __call__(
        self,
        x: Data,
        *,
        out: Data | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
    ) -> Data:
        """Transform a batch, or one sample without its batch axis. NaN stays NaN.

        Floats keep their type unless `dtype` or `out` gives another. `out=x` works in place.
        Data on a GPU is transformed there; `device="cuda"` streams host data through one.
        """
        return self._apply(self._forward, x, out, dtype, device)

    def inverse(
        self,
        y: Data,
        *,
        out: Data | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
    ) -> Data:
        """Undo the transform, with the same options as calling it."""
        return self._apply(self._inverse, y, out, dtype, device)

    def apply(
        self,
        source: Data,
        destination: PathLike,
        *,
        inverse: bool = False,
        overwrite: bool = False,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        progress: bool | None = None,
    ) -> None:
        """Transform files into one file, in bounded memory. It appears only once it is complete.

        A table's columns are matched by name, and those that were not fitted pass through.
        """
        function = functools.partial(self.inverse if inverse else self, dtype=dtype, device=device)
        ends = self._ends(self._inverse if inverse else self._forward)
        convey(function, ends, source, destination, overwrite, progress)

    def _ends(self, direction: Any) -> tuple[Pattern, Pattern]:
        """The patterns of a direction's input and result."""
        return self._pattern, self._pattern

    def _input_names(self, inverse: bool) -> Names:
        return names_of(self._ends(self._inverse if inverse else self._forward)[0])

    def _lazily(
        self, direction: Any, data: Data, out: Data | None, dtype: Any, device: str | None
    ) -> Data:
        method = self if direction is self._forward else self.inverse
        function = functools.partial(method, dtype=dtype, device=device)
        return clusters.lazily(function, data, self._ends(direction), out)

    def save(self, path: PathLike) -> None:
        """Write an `.npz` file, atomically, that `fastnorm.load` reads."""
        storage.write(path, self.__getstate__())

    @abc.abstractmethod
    def _apply(
        self, direction: Any, data: Data, out: Data | None, dtype: Any, device: str | None
    ) -> Data:
        """Run `_forward` or `_inverse`."""

    @abc.abstractmethod
    def __getstate__(self) -> storage.Members:
        """The members of its file, which are also what is pickled."""

    @abc.abstractmethod
    def __setstate__(self, members: storage.Members) -> None:
        """Become what `members` describe, or raise a ValueError."""
