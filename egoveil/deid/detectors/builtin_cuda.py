"""The built-in model on onnxruntime's CUDA provider, which has no 8-bit convolution."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from egoveil.deid.detectors.runtime import check_cuda_provider, open_session
from egoveil.deid.picture import Array

# The provider has a kernel for each of the model's operators in this set, and not in all later.
OPSET = 17
NEWER_ATTRIBUTES = {"antialias", "keep_aspect_ratio_policy", "saturate"}
# A worker's batch takes about 0.5 GB on the GPU: 8 pictures of 960x544, or 2 of 1920x1088.
BATCH_PIXELS, LARGEST_BATCH = 8 * 960 * 544, 16
SHAPES_KEPT = 8


def in_whole_floats(quantised: bytes) -> bytes:
    """The same model, with each convolution done on its whole numbers, held as floats.

    Tensor cores multiply with half precision's 11 bits, which hold these numbers exactly, and add
    in float32. So the result is the processor's, which dequantised weights would not give.
    """
    import onnx
    from onnx import helper, numpy_helper

    model = onnx.load_from_string(quantised)
    graph = model.graph
    values = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}
    users = {node.input[0]: node for node in graph.node if node.input}

    def constant(name: str, value: Any) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    one, nodes = constant("one", 1), []
    for node in graph.node:
        kept = [x for x in node.attribute if x.name not in NEWER_ATTRIBUTES]
        del node.attribute[:]
        node.attribute.extend(kept)
        if node.op_type != "Conv":
            nodes.append(node)
            continue
        source, weight, bias = (makers[name].input for name in node.input)
        (result,), rounding = node.output, users[node.output[0]]
        gain = values[source[1]] * values[weight[1]] / values[rounding.input[1]]
        rounding.input[1] = one
        steps, sums = f"{result}/steps", f"{result}/sums"
        node.input[:] = [
            steps,
            constant(f"{result}/weight", values[weight[0]]),
            constant(f"{result}/bias", values[bias[0]]),
        ]
        node.output[:] = [sums]
        gains = constant(f"{result}/gain", gain.reshape(-1, 1, 1))
        nodes += [
            helper.make_node("DequantizeLinear", [source[0], one, source[2]], [steps]),
            node,
            helper.make_node("Mul", [sums, gains], [result]),
        ]
    used = {name for node in nodes for name in node.input} | {x.name for x in graph.output}
    nodes = [node for node in nodes if node.output[0] in used]
    used = {name for node in nodes for name in node.input}
    weights = [x for x in graph.initializer if x.name in used]
    rewritten = helper.make_graph(nodes, graph.name, graph.input, graph.output, weights)
    versions = {"opset_imports": [helper.make_opsetid("", OPSET)], "ir_version": model.ir_version}
    return helper.make_model(rewritten, **versions).SerializeToString()


class CudaSession:
    """Stands in for a session. cuDNN plans anew whenever a shape changes, so none ever does."""

    def __init__(self, quantised: bytes, gpu: int) -> None:
        check_cuda_provider()
        model = in_whole_floats(quantised)
        # The optimiser would fold the gains back into the weights.
        self._session = lru_cache(SHAPES_KEPT)(lambda _: open_session(model, gpu, optimise=False))

    def run(self, outputs: Sequence[str] | None, inputs: dict[str, Array]) -> list[Array]:
        yuv = inputs["yuv"]
        size = min(max(BATCH_PIXELS // yuv[0, ..., 0].size, 1), LARGEST_BATCH)
        session, results = self._session(yuv.shape[1:]), []
        for start in range(0, len(yuv), size):
            batch = yuv[start : start + size]
            if missing := size - len(batch):
                batch = np.concatenate([batch, np.zeros((missing, *batch.shape[1:]), np.uint8)])
            results.append(session.run(outputs, {"yuv": batch}))
        return [np.concatenate(parts)[: len(yuv)] for parts in zip(*results, strict=True)]
