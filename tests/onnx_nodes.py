"""Makes ONNX models of a few nodes, and holds our results to ONNX Runtime's."""

import numpy as np
from onnx_models import on_onnx_runtime, parsed
from support import normal


def f32(*shape, seed=0):
    return normal(*shape, dtype=np.float32, seed=seed)


def model_of(nodes, inputs, outputs="y", **stored):
    """`nodes` is text, or one node. The inputs are declared as those arrays are."""
    import onnx

    model = parsed(f"g () => () {{ {nodes if isinstance(nodes, str) else ''} }}", 21, **stored)
    model.ir_version = 10
    model.graph.node.extend([] if isinstance(nodes, str) else [nodes])
    for name, x in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, x.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    return model


def one_node(operator, x, *others, are_stored=True, **attributes):
    """A model with a node named `layer`, and its inputs."""
    import onnx

    names = ["" if each is None else f"t{i}" for i, each in enumerate(others)]
    named = {name: each for name, each in zip(names, others, strict=True) if name}
    domain = "com.microsoft" * (operator in ("MatMulNBits", "QGemm"))
    node = onnx.helper.make_node(operator, ["x", *names], "y", "layer", None, domain, **attributes)
    inputs = {"x": x} | ({} if are_stored else named)
    return model_of(node, inputs, **(named if are_stored else {})), inputs


def agreed(model, inputs, slack=2e-5, **settings):
    """Integers must be the same. It gives our coverage."""
    from portable_gemm.onnx import prepare

    prepared = prepare(model, strict=True, **settings)
    for got, wanted in zip(prepared.run(inputs), on_onnx_runtime(model, inputs), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        most = slack * abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, wanted, 0, most)
    return prepared.coverage
