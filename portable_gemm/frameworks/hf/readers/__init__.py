"""The methods of quantisation that checkpoints name. Each is a reader, and a row of `METHODS`."""

from collections.abc import Callable

from portable_gemm.errors import ArgumentError, printable, unknown_name
from portable_gemm.frameworks.hf.readers import awq, compressed, fp8, gptq, modelopt, nf4
from portable_gemm.frameworks.hf.readers.common import Config, Reader, Weights
from portable_gemm.frameworks.hf.stored import StoredLayer

# Each checks a config, and gives a reader for each scheme in it.
METHODS: dict[str, Callable[[Config], list[Reader]]] = {
    "gptq": gptq.readers,
    "awq": awq.readers,
    "compressed-tensors": compressed.readers,
    "fp8": fp8.readers,
    "modelopt": modelopt.readers,
    "bitsandbytes": nf4.readers,
    "mxfp4": lambda _: [],  # It is only for stacked experts.
}
# These say how to round activations or the cache, which we leave in the model's type.
_UNUSED = {
    *(f"{x}_{y}" for x in ("input", "output") for y in ("scale", "zero_point", "global_scale")),
    *("activation_scale", "q_scale", "k_scale", "v_scale"),
}


def readers_for(config: Config) -> list[Reader]:
    method = config.get("quant_method")
    if not isinstance(method, str) or method.lower() not in METHODS:
        raise unknown_name("quant_method", method, METHODS)
    return METHODS[method.lower()](config)


def read_layer(readers: list[Reader], fresh: Callable[[], StoredLayer]) -> Weights:
    """By the scheme that the tensors fit, which spares matching the config's patterns of names."""
    faults = [] if readers else ["its method is only for experts"]
    for reader in readers:
        try:
            weights = reader(layer := fresh())
            if unknown := printable(", ".join(sorted(layer.untaken - _UNUSED))):
                raise ArgumentError(f"it has {unknown}, for which its method has no use")
            return weights
        except ArgumentError as error:
            faults.append(str(error))
    raise ArgumentError("; or, by another scheme, ".join(dict.fromkeys(faults)))
