"""`Whitening`: a fitted linear map that mixes the features."""

from typing import Any, NamedTuple

import numpy as np

from fastnorm import engines
from fastnorm.core import archive, optional
from fastnorm.core.labels import Labels
from fastnorm.core.schema import Schema, component_names, element_names
from fastnorm.core.types import Floats, Names
from fastnorm.engines.jobs import CurveMap, Product, centering
from fastnorm.export import tracing
from fastnorm.export.symbols import Symbol
from fastnorm.formulas.curves import linear_inverse
from fastnorm.transform import Job, Transform

METHODS = "pca", "zca", "pca-cor", "zca-cor", "cholesky"
# A gain amplifies float32's rounding too. Beyond this one, products are always float64.
_MAX_FLOAT32_GAIN = 16.0


def reciprocal(values: Any) -> Any:
    """1 / values, and 0 for 0."""
    return np.divide(1.0, values, out=np.zeros_like(values, np.float64), where=values != 0)


def _restoring(mean: Floats, scale: Floats) -> CurveMap:
    return CurveMap(linear_inverse, np.array([mean, scale]), ())


class Dense(NamedTuple):
    """y = u @ analysis.T and u = y @ synthesis, for u = (x - mean) / scale of variance 1."""

    analysis: Floats
    synthesis: Floats

    def products(self, mean: Floats, scale: Floats, rotates_back: bool) -> tuple[Product, Product]:
        gain = np.linalg.norm(self.analysis, axis=1).max()
        mixing = self.synthesis if gain <= _MAX_FLOAT32_GAIN else None
        unchanged = centering(np.zeros(len(self.synthesis)))
        forward = Product(centering(mean, 1 / scale), self.analysis.T, mixing=mixing)
        return forward, Product(unchanged, self.synthesis, _restoring(mean, scale))


class LowRank(NamedTuple):
    """A gain along each of a few axes, and a last one for all other directions."""

    basis: Floats
    gains: Floats

    def products(self, mean: Floats, scale: Floats, rotates_back: bool) -> tuple[Product, Product]:
        before, after = centering(mean, 1 / scale), _restoring(mean, scale)
        (basis, gains), losses = self, reciprocal(self.gains)
        if not rotates_back:
            zeros = np.zeros(len(self.basis))
            forward = Product(before, basis.T, _restoring(zeros, gains[:-1]))
            return forward, Product(centering(zeros, losses[:-1]), basis, after)
        unchanged = centering(np.zeros_like(mean))
        forward = Product(before, basis.T, None, gains[:-1] - gains[-1], basis, gains[-1])
        inverse = Product(unchanged, basis.T, after, losses[:-1] - losses[-1], basis, losses[-1])
        return forward, inverse


def _component_schema(schema: Schema, components: int) -> Schema:
    """The components take the place of the first feature axis, and the others go."""
    first = next((axis for axis, size in enumerate(schema.shape) if size is not None), None)
    kept = [axis for axis, size in enumerate(schema.shape) if size is None or axis == first]
    result = Schema(tuple(components if axis == first else None for axis in kept))
    if labels := schema.labels:
        dims = tuple("component" if axis == first else labels.dims[axis] for axis in kept)
        return result._replace(labels=Labels(dims, {}))
    if schema.lists and len(schema.columns or ()) == 1:
        return result._replace(lists=schema.lists).named(element_names(schema.lists[0], components))
    return result.named(schema.names and component_names(components))


class Whitening(Transform, kind="whitening"):
    """A transform that makes the training features uncorrelated, with variance 1."""

    eigenvalues: Floats  # falling; of the correlation for the "-cor" methods; 0 if unresolved
    eps: float  # what was added to each eigenvalue
    rank: int  # how many directions the data resolves
    _mean: Floats
    _scale: Floats
    _form: Dense | LowRank
    _products: tuple[Product, Product]  # forward and inverse

    def __init__(
        self,
        method: str,
        schema: Schema,
        mean: Floats,
        scale: Floats,
        form: Dense | LowRank,
        eigenvalues: Floats,
        eps: float,
    ) -> None:
        for array in (mean, scale, eigenvalues, *form):
            array.flags.writeable = False
        rotates_back = not method.startswith("pca")
        forward, inverse = form.products(mean, scale, rotates_back)
        result = schema._replace(missing=())
        result = result if rotates_back else _component_schema(schema, forward.width)
        vars(self).update(method=method, schema=schema, result_schema=result, eps=eps)
        vars(self).update(eigenvalues=eigenvalues, rank=int(np.count_nonzero(eigenvalues)))
        vars(self).update(_mean=mean, _scale=scale, _form=form, _products=(forward, inverse))

    @property
    def center(self) -> Floats:
        """What is subtracted from each feature."""
        return self._mean.reshape(self.schema.feature_shape)

    def write(self, job: Job) -> None:
        out_axes = self.schemas(job.inverse)[1].with_samples_of(job.x.shape, job.axes)[1]
        engine = engines.choose_dense(job.x, job.device)
        engine.multiply(self._products[job.inverse], job.x, job.out, job.axes, out_axes)

    def traced(self, inverse: bool, x: Symbol) -> Symbol:
        return tracing.product(self._products[inverse], x, *self.schemas(inverse))

    def named(self, names: Names) -> "Whitening":
        parts = self._mean, self._scale, self._form, self.eigenvalues, self.eps
        return Whitening(self.method, self.schema.named(names), *parts) if names else self

    def plot_spectrum(self, ax: Any = None) -> Any:
        """Draw the resolved eigenvalues on a log axis, with `eps` marked, and return the Axes."""
        if ax is None:
            ax = optional.import_optional("matplotlib.pyplot", "plot_spectrum").subplots()[1]
        ax.semilogy(np.arange(1, self.rank + 1), self.eigenvalues[: self.rank], ".-", markersize=4)
        if self.eps:
            ax.axhline(self.eps, color="#c0392b", linestyle="--", label=f"eps = {self.eps:.3g}")
            ax.legend()
        ax.set(xlabel="component", ylabel="eigenvalue")
        return ax

    def __repr__(self) -> str:
        ends = f"{self.schema} to {self.result_schema}"
        found = f"rank {self.rank}, eps={self.eps:g}{self.schema.described()}"
        return f"<Transform {self.method} whitening of {ends}, {found}>"

    def __getstate__(self) -> archive.Members:
        members = {"mean": self._mean, "scale": self._scale, **self._form._asdict()}
        return self._members("whitening", eigenvalues=self.eigenvalues, eps=self.eps, **members)

    def __setstate__(self, members: archive.Members) -> None:
        saved = archive.Saved(members)
        method, schema, eps = saved.text("method"), saved.schema(), saved.number("eps")
        features = schema.features
        mean, scale = saved.vector("mean", features), saved.vector("scale", features)
        form: Dense | LowRank
        if "basis" in saved:
            basis = saved.matrix("basis", None, features)
            form = LowRank(basis, saved.vector("gains", len(basis) + 1))
        else:
            components = None if method.startswith("pca") else features
            analysis = saved.matrix("analysis", components, features)
            form = Dense(analysis, saved.matrix("synthesis", len(analysis), features))
        eigenvalues = saved.vector("eigenvalues")
        finite = all(np.isfinite(array).all() for array in (mean, scale, eigenvalues, *form))
        sized = 0 < len(form[0]) <= features
        valid = method in METHODS and finite and sized and (scale > 0).all() and 0 <= eps < np.inf
        saved.require(valid, "its members do not describe a whitening")
        Whitening.__init__(self, method, schema, mean, scale, form, eigenvalues, eps)
