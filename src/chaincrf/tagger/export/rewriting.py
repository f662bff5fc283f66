"""Works on ONNX graphs: stores them, and rewrites an encoder's in int8.

ONNX Runtime's own quantiser gives a whole batch one scale, so a text's tags would depend on the
other texts. Here each piece has its own scale, which also halves the rounding error.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass

from chaincrf.tagger.predict.on_onnx import Graph
from chaincrf.tagger.predict.predictor import Array

_TOP = 127
_LEAST_SCALE = np.float32(1e-20)  # for a row of zeros


def to_graph(name: str, model: ir.Model) -> Graph:
    ClearMetadataAndDocStringPass()(model)  # They hold stack traces, with this machine's paths.
    with TemporaryDirectory() as folder:
        ir.save(model, Path(folder, f"{name}.onnx"), external_data=f"{name}.data")
        return Graph.read(Path(folder), name)


def quantise(graph: Graph) -> Graph:
    """The graph with its matrices and embedding tables in int8."""
    with TemporaryDirectory() as folder:
        graph.write(Path(folder))
        model = ir.external_data.load_to_model(ir.load(Path(folder, f"{graph.name}.onnx")))
    model.opset_imports["com.microsoft"] = 1
    rewriter = _Rewriter(model.graph)
    for node in list(model.graph):
        rewriter.rewrite(node)
    RemoveUnusedNodesPass()(model)
    return to_graph("int8", model)


class _Rewriter:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph, self._new = graph, list[ir.Node]()
        self._last_axis = self._value(np.array([-1], np.int64))

    def rewrite(self, node: Any) -> None:
        self._new = []
        if node.op_type == "MatMul" and _is_matrix(node.inputs[1]):
            result = self._product(*node.inputs)
        elif node.op_type == "Gather" and _is_matrix(node.inputs[0]) and _axis(node, 0) == 0:
            result = self._look_up(*node.inputs)
        elif node.op_type == "LayerNormalization" and _axis(node, -1) == -1:
            result = self._normalise(node.attributes.get_float("epsilon", 1e-5), *node.inputs)
        else:
            return
        ir.convenience.replace_nodes_and_values(
            self._graph, node, [node], self._new, node.outputs[:1], [result]
        )

    def _product(self, rows: ir.Value, matrix: Any) -> ir.Value:
        op, zero = self._op, np.uint8(128)
        top = op("ReduceMax", op("Abs", rows), self._last_axis)
        scales = op("Max", op("Mul", top, np.float32(1 / _TOP)), _LEAST_SCALE)
        scaled = op("Mul", rows, op("Reciprocal", scales))
        rounded = op("QuantizeLinear", scaled, np.float32(1), zero)
        weights, weight_scales = _rounded(matrix.const_value.numpy(), axis=0)
        inputs = rounded, weights, scales, weight_scales[0], zero
        return op("MatMulIntegerToFloat", *inputs, domain="com.microsoft")

    def _look_up(self, table: Any, ids: ir.Value) -> ir.Value:
        op = self._op
        rows, scales = _rounded(table.const_value.numpy(), axis=1)
        found = op("Cast", op("Gather", rows, ids), to=ir.DataType.FLOAT)
        return op("Mul", found, op("Gather", scales, ids))

    def _normalise(self, epsilon: float, rows: Any, scale: Any, shift: Any = None) -> ir.Value:
        """Layer normalisation in small operators, which a CPU runs faster than the fused one."""
        op = self._op
        centred = op("Sub", rows, op("ReduceMean", rows, self._last_axis))
        variance = op("ReduceMean", op("Mul", centred, centred), self._last_axis)
        deviation = op("Sqrt", op("Add", variance, np.float32(epsilon)))
        scaled = op("Mul", op("Mul", centred, op("Reciprocal", deviation)), scale)
        return scaled if shift is None else op("Add", scaled, shift)

    def _op(self, kind: str, *inputs: Any, domain: str = "", **attributes: Any) -> ir.Value:
        values = [x if isinstance(x, ir.Value) else self._value(x) for x in inputs]
        self._new.append(ir.node(kind, values, attributes, domain=domain))
        return self._new[-1].outputs[0]

    def _value(self, array: Any) -> ir.Value:
        name = f"int8_{len(self._graph.initializers)}"
        value = ir.Value(name=name, const_value=ir.tensor(np.asarray(array), name=name))
        self._graph.register_initializer(value)
        return value


def _is_matrix(value: ir.Value) -> bool:
    weights = value.const_value
    return weights is not None and weights.dtype == ir.DataType.FLOAT and len(weights.shape) == 2


def _axis(node: ir.Node, default: int) -> int:
    return node.attributes.get_int("axis", default)


def _rounded(matrix: Array, axis: int) -> tuple[Array, Array]:
    """The matrix in int8, and its scales, each of which holds along the axis."""
    scales = np.maximum(np.abs(matrix).max(axis, keepdims=True) / _TOP, _LEAST_SCALE)
    return np.rint(matrix / scales).astype(np.int8), scales
