"""Works on ONNX graphs: stores them, and rewrites an encoder's in int8.

ONNX Runtime's own quantiser gives a whole batch one scale, so a text's tags would depend on the
other texts. Here each piece has its own scale, which also halves the rounding error.
"""

from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass

from chaincrf.tagger.predict.on_onnx import Graph

_RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators
_TOP, _ZERO = 127, np.uint8(128)
# Without VNNI, an x86 CPU adds two products in 16 bits, and 2 * 255 * 64 is the most that fits.
# ONNX Runtime's own remedy halves the speed, even with VNNI.
_TOP_OF_FACTORS = 64
_LEAST_SCALE = np.float32(1e-20)  # for a row of zeros
_MOST_IN_NODES = 256  # bytes. ONNX Runtime reads shapes and axes before it has the weights.


def to_graph(name: str, model: ir.Model) -> Graph:
    """Take the weights out of the model, since an ONNX file holds at most 2 GB."""
    ClearMetadataAndDocStringPass()(model)  # Their stack traces would reveal the user's paths.
    weights = {}
    for key, value in model.graph.initializers.items():
        if (tensor := value.const_value) is not None and tensor.nbytes > _MOST_IN_NODES:
            weights[key] = np.ascontiguousarray(tensor.numpy())
            value.const_value = ir.ExternalTensor(
                "in-memory", None, None, tensor.dtype, shape=ir.Shape(weights[key].shape), name=key
            )
    return Graph(name, ir.to_proto(model).SerializeToString(), weights)


def quantise(graph: Graph) -> Graph:
    """The graph with its matrices and embedding tables in int8."""
    model = ir.from_proto(onnx.load_from_string(graph.nodes))
    for key, array in graph.weights.items():
        model.graph.initializers[key].const_value = ir.tensor(array, name=key)
    model.opset_imports[_RUNTIME] = 1
    rewriter = _Rewriter(model.graph)
    for node in list(model.graph):
        rewriter.rewrite(node)
    RemoveUnusedNodesPass()(model)
    return to_graph("int8", model)


class _Rewriter:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph, self._new = graph, list[ir.Node]()
        self._last_axis = self._value(np.array([-1], np.int64))
        # Queries, keys and values read the same rows, and ALBERT's layers share their matrices.
        self._round_rows, self._round_weights = cache(self._new_rows), cache(self._new_weights)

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

    def _product(self, rows: ir.Value, matrix: ir.Value) -> ir.Value:
        rounded, scales = self._round_rows(rows)
        weights, weight_scales = self._round_weights(matrix, 0, _TOP_OF_FACTORS)
        inputs = rounded, weights, scales, weight_scales, _ZERO
        return self._op("MatMulIntegerToFloat", *inputs, domain=_RUNTIME)

    def _look_up(self, table: ir.Value, ids: ir.Value) -> ir.Value:
        op = self._op
        rows, scales = self._round_weights(table, 1, _TOP)
        found = op("Cast", op("Gather", rows, ids), to=ir.DataType.FLOAT)
        return op("Mul", found, op("Gather", scales, ids))

    def _new_rows(self, rows: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Activations in 8 bits, and the scale of each row."""
        op = self._op
        top = op("ReduceMax", op("Abs", rows), self._last_axis)
        scales = op("Max", op("Mul", top, np.float32(1 / _TOP)), _LEAST_SCALE)
        scaled = op("Mul", rows, op("Reciprocal", scales))
        return op("QuantizeLinear", scaled, np.float32(1), _ZERO, domain=_RUNTIME), scales

    def _new_weights(self, value: Any, axis: int, top: int) -> tuple[ir.Value, ir.Value]:
        """A matrix in 8 bits, and the scale of each column (axis 0) or row (axis 1)."""
        matrix = value.const_value.numpy()
        scales = np.maximum(np.abs(matrix).max(axis, keepdims=axis == 1) / top, _LEAST_SCALE)
        return self._value(np.rint(matrix / scales).astype(np.int8)), self._value(scales)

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
