"""A traced transform as ONNX nodes, in a model of its own or in another library's."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fastnorm
from fastnorm.core.optional import import_optional
from fastnorm.export.symbols import Program
from fastnorm.export.tracing import Traced, trailing

OLDEST_OPSET = 13
_OPSET, _IR_VERSION = 17, 8
FLOAT, INT64, DOUBLE = 1, 7, 11  # ONNX's numbers for them
_PLAIN = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "multiply_infinity": "Mul"},
    **{"divide": "Div", "negative": "Neg", "sqrt": "Sqrt", "log": "Log", "exp": "Exp"},
    **{"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal", "bitwise_and": "And"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual", "matmul": "MatMul"},
    **{"where": "Where", "snap": "Where", "same": "Identity"},
}


class Graph(abc.ABC):
    """Where the nodes go. Each method gives the name of what it made."""

    opset: int

    @abc.abstractmethod
    def node(
        self, kind: str, *inputs: str, output: str | None = None, **attributes: Any
    ) -> str: ...

    @abc.abstractmethod
    def constant(self, values: NDArray[Any]) -> str: ...

    def _expm1(self, x: str) -> str:
        one, half, small = (self.constant(np.array(each)) for each in (1.0, 0.5, 1e-5))
        series = self.node("Mul", x, self.node("Add", one, self.node("Mul", x, half)))
        near = self.node("Less", self.node("Abs", x), small)
        return self.node("Where", near, series, self.node("Sub", self.node("Exp", x), one))

    def _step(self, operation: str, option: Any, x: str, *others: str) -> str:
        match operation:
            case "expm1":
                return self._expm1(x)
            case "arctan":  # ONNX Runtime has it for float32 only
                return self.node(
                    "Cast", self.node("Atan", self.node("Cast", x, to=FLOAT)), to=DOUBLE
                )
            case "gather" | "take":
                return self.node(
                    "Gather", x, self.node("Cast", *others, to=INT64), axis=option or 0
                )
            case "pad":
                return (
                    self.node("Unsqueeze", x, self.constant(np.arange(-option, 0))) if option else x
                )
            case "join":
                return self.node("Concat", x, *others, axis=option)
            case "einsum":
                return self.node("Einsum", x, *others, equation=option)
            case "max" if self.opset < 18:
                return self.node("ReduceMax", x, axes=list(option))
            case "max" | "sum":
                return self.node(f"Reduce{operation.title()}", x, self.constant(np.array(option)))
        return self.node(_PLAIN[operation], x, *others)

    def add(self, program: Program, inputs: Sequence[str], output: str, element: int) -> None:
        names: list[str] = []
        for operation, operands, option in program.steps:
            if operation == "input":
                names.append(self.node("Cast", inputs[option], to=DOUBLE))
            elif operation == "table":
                names.append(self.constant(program.tables[option]))
            else:
                names.append(self._step(operation, option, *(names[i] for i in operands)))
        self.node("Cast", names[-1], output=output, to=element)


class _OwnGraph(Graph):
    opset = _OPSET

    def __init__(self) -> None:
        self.onnx = import_optional("onnx", "to_onnx")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or f"fastnorm_{kind}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(self, values: NDArray[Any]) -> str:
        name = f"fastnorm_table_{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(values, name))
        return name


def model_of(traced: Traced, method: str, dtype: Any, ndim: int | None) -> Any:
    program, source, result = traced
    if dtype is None or np.dtype(dtype).name not in ("float16", "float32", "float64"):
        raise TypeError(f"dtype must be float16, float32 or float64, not {dtype}")
    if (ndim := (len(source.shape) or 2) if ndim is None else ndim) < len(trailing(source)):
        raise ValueError(f"ndim is {ndim}, but the fitted data had shape {source}")
    helper = (graph := _OwnGraph()).onnx.helper
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    describe = helper.make_tensor_value_info
    samples = ["batch", *(f"axis_{i}" for i in range(1, ndim))][: ndim - len(source.sample_shape)]

    def shape(ending: tuple[int | None, ...]) -> list[int | str]:
        free, sizes = iter(samples), (None,) * (len(samples) - ending.count(None)) + ending
        return [size or next(free) for size in sizes]

    inputs = [describe("x", element, shape(trailing(source)))]
    inputs += (
        [describe("by", INT64, samples[: ndim - len(source.shape) + 1])] if source.groups else []
    )
    graph.add(program, ["x", "by"], "y", element)
    outputs = [describe("y", element, shape(trailing(result)))]
    return helper.make_model(
        helper.make_graph(graph.nodes, method, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fastnorm",
        producer_version=fastnorm.__version__,
    )
