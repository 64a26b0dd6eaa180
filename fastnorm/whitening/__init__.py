"""`Whitening`: a fitted linear map that mixes the features."""

from typing import Any, NamedTuple

import numpy as np

from fastnorm import engines as backend
from fastnorm.arrays.containers import Data
from fastnorm.core import archive as storage
from fastnorm.core.dtypes import FLOAT64, Floats, dtype_name
from fastnorm.core.optional import need
from fastnorm.core.schema import (
    Pattern,
    component_names,
    describe,
    feature_count,
    feature_shape,
    named,
    names_of,
    reduced_axes,
    result_shape,
)
from fastnorm.engines.jobs import FaultError, Mapping, Product, centering
from fastnorm.formulas.curves import linear_inverse
from fastnorm.sources import dask as clusters
from fastnorm.sources.chunk import take
from fastnorm.transform import Transform

METHODS = "pca", "zca", "pca-cor", "zca-cor", "cholesky"
# Float32 products lose about this many times their rounding, relative to a result of size 1.
_MAX_MILD_GAIN = 16.0


def reciprocal(values: Any) -> Any:
    """1 / values, and 0 for 0."""
    return np.divide(1.0, values, out=np.zeros_like(values, np.float64), where=values != 0)


def _restoring(mean: Floats, scale: Floats) -> Mapping:
    return Mapping(linear_inverse, np.array([mean, scale]), ())


class Dense(NamedTuple):
    """y = u @ analysis.T and u = y @ synthesis, for u = (x - mean) / scale of variance 1."""

    analysis: Floats
    synthesis: Floats

    def products(self, mean: Floats, scale: Floats, rotates_back: bool) -> tuple[Product, Product]:
        mild = bool(np.linalg.norm(self.analysis, axis=1).max() <= _MAX_MILD_GAIN)
        unchanged = centering(np.zeros(len(self.synthesis)))
        return (
            Product(centering(mean, 1 / scale), self.analysis.T, mild=mild),
            Product(unchanged, self.synthesis, _restoring(mean, scale)),
        )


class Thin(NamedTuple):
    """A gain along each of a few axes, and a last one for all other directions."""

    basis: Floats
    gains: Floats

    def products(self, mean: Floats, scale: Floats, rotates_back: bool) -> tuple[Product, Product]:
        before, after = centering(mean, 1 / scale), _restoring(mean, scale)
        gains, losses = self.gains, reciprocal(self.gains)
        if not rotates_back:
            zeros = np.zeros(len(self.basis))
            return (
                Product(before, self.basis.T, _restoring(zeros, gains[:-1])),
                Product(centering(zeros, losses[:-1]), self.basis, after),
            )
        unchanged = centering(np.zeros_like(mean))
        return (
            Product(before, self.basis.T, None, gains[:-1] - gains[-1], self.basis, gains[-1]),
            Product(
                unchanged, self.basis.T, after, losses[:-1] - losses[-1], self.basis, losses[-1]
            ),
        )


class Direction(NamedTuple):
    product: Product
    source: Pattern
    target: Pattern


def _component_pattern(pattern: Pattern, components: int) -> Pattern:
    """The components take the place of the first feature axis, and the others go."""
    first = next((axis for axis, size in enumerate(pattern) if size is not None), None)
    kept = (axis for axis, size in enumerate(pattern) if size is None or axis == first)
    result = tuple(components if axis == first else None for axis in kept)
    return named(result, names_of(pattern) and component_names(components))


class Whitening(Transform):
    """A transform that makes the training features uncorrelated, with variance 1."""

    eigenvalues: Floats  # falling; of the correlation for the "-cor" methods; 0 if unresolved
    eps: float  # what was added to each eigenvalue
    rank: int  # how many directions the data resolves
    _mean: Floats
    _scale: Floats
    _form: Dense | Thin

    def __init__(
        self,
        method: str,
        pattern: Pattern,
        mean: Floats,
        scale: Floats,
        form: Dense | Thin,
        eigenvalues: Floats,
        eps: float,
    ) -> None:
        for array in (mean, scale, eigenvalues, *form):
            array.flags.writeable = False
        rotates_back = not method.startswith("pca")
        forward, inverse = form.products(mean, scale, rotates_back)
        result = pattern if rotates_back else _component_pattern(pattern, forward.width)
        vars(self).update(
            method=method,
            eigenvalues=eigenvalues,
            eps=eps,
            rank=int(np.count_nonzero(eigenvalues)),
            _pattern=pattern,
            _mean=mean,
            _scale=scale,
            _form=form,
            _forward=Direction(forward, pattern, result),
            _inverse=Direction(inverse, result, pattern),
        )

    @property
    def center(self) -> Floats:
        """What is subtracted from each feature."""
        return self._mean.reshape(feature_shape(self._pattern))

    def _apply(
        self, direction: Direction, data: Data, out: Data | None, dtype: Any, device: str | None
    ) -> Data:
        if clusters.is_dask(data):
            return self._lazily(direction, data, out, dtype, device)
        taken = take(data, "x", names_of(direction.source)).bound_for(out)
        x, engine = taken.x, backend.choose_products(taken.x, device)
        axes = reduced_axes(x.shape, direction.source, "x", batches=True)
        shape, out_axes = result_shape(x.shape, axes, direction.target)
        if taken.mask is not None:  # a sample with any value missing has no result
            features = tuple(axis for axis in range(x.ndim) if axis not in axes)
            taken.mask = taken.mask.any(features).reshape(
                [n if i in out_axes else 1 for i, n in enumerate(shape)]
            )
        result, target = taken.output(out, dtype, backend.choose(x, device), shape)
        try:
            if x.size:
                engine.multiply(direction.product, x, target, axes, out_axes)
        except FaultError as fault:
            name = dtype_name(target.dtype)
            advice = "; ask for a wider dtype" * (target.dtype != FLOAT64)
            raise ValueError(
                f"the result at index {fault.index} is too large for {name}{advice}"
            ) from None
        return taken.dressed(result, direction.target) if out is None else result

    def _renamed(self, pattern: Pattern) -> "Whitening":
        if not names_of(pattern):
            return self
        parts = self._mean, self._scale, self._form, self.eigenvalues, self.eps
        return Whitening(self.method, pattern, *parts)

    def _ends(self, direction: Direction) -> tuple[Pattern, Pattern]:
        return direction.source, direction.target

    def plot_spectrum(self, ax: Any = None) -> Any:
        """Draw the resolved eigenvalues on a log axis, with `eps` marked, and return the Axes."""
        if ax is None:
            ax = need("matplotlib.pyplot", "plot_spectrum").subplots()[1]
        ax.semilogy(np.arange(1, self.rank + 1), self.eigenvalues[: self.rank], ".-", markersize=4)
        if self.eps:
            ax.axhline(self.eps, color="#c0392b", linestyle="--", label=f"eps = {self.eps:.3g}")
            ax.legend()
        ax.set(xlabel="component", ylabel="eigenvalue")
        return ax

    def __repr__(self) -> str:
        shapes = f"{describe(self._pattern)} to {describe(self._forward.target)}"
        return (
            f"<Transform {self.method} whitening of {shapes}, rank {self.rank}, eps={self.eps:g}>"
        )

    def __getstate__(self) -> storage.Members:
        return storage.members_of(
            "whitening",
            method=self.method,
            **storage.encode_pattern(self._pattern),
            mean=self._mean,
            scale=self._scale,
            eigenvalues=self.eigenvalues,
            eps=self.eps,
            **self._form._asdict(),
        )

    def __setstate__(self, members: storage.Members) -> None:
        saved = storage.Saved(members)
        method, pattern, eps = saved.text("method"), saved.pattern(), saved.number("eps")
        features = feature_count(pattern)
        mean, scale = saved.vector("mean", features), saved.vector("scale", features)
        form: Dense | Thin
        if "basis" in saved:
            basis = saved.table("basis", None, features)
            form = Thin(basis, saved.vector("gains", len(basis) + 1))
        else:
            analysis = saved.table(
                "analysis", None if method.startswith("pca") else features, features
            )
            form = Dense(analysis, saved.table("synthesis", len(analysis), features))
        eigenvalues = saved.vector("eigenvalues")
        finite = all(np.isfinite(array).all() for array in (mean, scale, eigenvalues, *form))
        sized = 0 < len(form[0]) <= features
        valid = method in METHODS and finite and sized and (scale > 0).all() and 0 <= eps < np.inf
        saved.require(valid, "its members do not describe a whitening")
        Whitening.__init__(self, method, pattern, mean, scale, form, eigenvalues, eps)
