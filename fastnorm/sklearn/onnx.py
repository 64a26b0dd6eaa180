"""The methods that skl2onnx looks for on an estimator that it has no converter for."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from fastnorm.core.optional import import_optional
from fastnorm.export.onnx import DOUBLE, FLOAT, OLDEST_OPSET, Graph
from fastnorm.export.tracing import Traced


class _Container(Graph):
    def __init__(self, scope: Any, container: Any) -> None:
        self._scope, self._container, self.opset = scope, container, container.target_opset
        if self.opset < OLDEST_OPSET:
            raise ValueError(f"target_opset must be at least {OLDEST_OPSET}, not {self.opset}")

    def node(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or self._scope.get_unique_variable_name(kind)
        name = self._scope.get_unique_operator_name(kind)
        self._container.add_node(kind, list(inputs), output, name=name, **attributes)
        return output

    def constant(self, values: NDArray[Any]) -> str:
        name = self._scope.get_unique_variable_name("table")
        tensor = import_optional("onnx.numpy_helper", "skl2onnx").from_array(values, name)
        self._container.add_initializer(name, tensor.data_type, list(values.shape), tensor)
        return name


def _is_double(operator: Any) -> bool:
    return type(operator.inputs[0].type).__name__ == "DoubleTensorType"


class Convertible:
    def _traced(self, features: int | None) -> Traced:
        return self.to_transform().program(False)  # type: ignore[attr-defined]

    def _traced_for(self, operator: Any) -> Traced:
        widths = [each.type.shape[-1] for each in operator.inputs]
        given = sum(widths) if all(widths) else None
        traced = self._traced(given)
        if given not in (None, traced.source.features):
            raise ValueError(
                f"the input has {given} features, but {self} takes {traced.source.features}"
            )
        return traced

    def onnx_shape_calculator(self) -> Callable[[Any], None]:
        from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

        def calculate(operator: Any) -> None:
            rows = operator.inputs[0].get_first_dimension()
            width = self._traced_for(operator).result.features
            kind = DoubleTensorType if _is_double(operator) else FloatTensorType
            operator.outputs[0].type = kind([rows, width])

        return calculate

    def onnx_converter(self) -> Callable[[Any, Any, Any], None]:
        def convert(scope: Any, operator: Any, container: Any) -> None:
            graph = _Container(scope, container)
            columns = [graph.node("Cast", each.full_name, to=DOUBLE) for each in operator.inputs]
            x = graph.node("Concat", *columns, axis=1)
            element = DOUBLE if _is_double(operator) else FLOAT
            graph.add(
                self._traced_for(operator).program, [x], operator.outputs[0].full_name, element
            )

        return convert
