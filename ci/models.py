"""Hugging Face's networks at their published sizes, with random weights."""

import copy
from typing import Any

import torch
import transformers

import portable_gemm as pg
from portable_gemm.frameworks.hf.layer import QuantizedLinear

LLAMA = {  # Llama 3.2 1B.
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
# A quarter of Llama 3 8B's layers, and of its vocabulary, so that the head keeps its share.
LLAMA_8B = LLAMA | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32 // 4,
    "vocab_size": 128256 // 4,
    "tie_word_embeddings": False,
}
CONTEXT = 1024  # Of the decode step.


class Network(torch.nn.Module):
    """Each class's default configuration is the published network."""

    def __init__(self, class_name: str, **settings: Any) -> None:
        super().__init__()
        kind = getattr(transformers, class_name)
        self.inner = kind(kind.config_class(num_labels=1000, use_cache=False, **settings))

    def forward(self, x: Any) -> Any:
        return self.inner(x)[0]


class Llama(Network):
    """It gives the last token's logits."""

    def __init__(self, sizes: dict[str, Any] = LLAMA) -> None:
        super().__init__("LlamaForCausalLM", **sizes)

    def forward(self, x: Any) -> Any:
        return self.inner(x, logits_to_keep=1)[0]


class DecodeStep(Llama):
    """The last token of a context, again on each call. The cache is filled by the first."""

    cache: Any = None

    def forward(self, x: Any) -> Any:
        if self.cache is None:
            self.cache = transformers.StaticCache(config=self.inner.config, max_cache_len=CONTEXT)
            prompt = torch.arange(CONTEXT - 1, device=x.device).expand(len(x), -1)
            self.inner(prompt, past_key_values=self.cache, use_cache=True, logits_to_keep=1)
        for layer in self.cache.layers:
            layer.cumulative_length.fill_(CONTEXT - 1)
        return self.inner(x, past_key_values=self.cache, use_cache=True)[0]


@torch.no_grad()
def int4_decode(device: str = "cuda") -> tuple[Any, Any, Any, Any]:
    """The model in int4, the same values in f16, an input, and the result in f32.

    As in a GPTQ checkpoint, scales are f16 and are for blocks of 128, and the head stays in f16.
    """
    torch.manual_seed(0)
    with torch.device(device):
        plain, x = DecodeStep(LLAMA_8B).eval(), torch.randint(30000, (1, 1))
    layers = {}
    for name, layer in plain.named_modules():
        if isinstance(layer, torch.nn.Linear) and not name.endswith("lm_head"):
            n, k = layer.weight.shape
            codes = torch.randint(1, 16, (n, k), dtype=torch.uint8, device=device)
            # With seven bits, f16 holds each weight exactly.
            scales = (torch.randint(52, 104, (n, k // 128), device=device) / 2**14).half()
            weights = pg.Quantized("int4", codes, scales, block=128)
            layer.weight.copy_((codes - 8.0) * scales.repeat_interleave(128, 1))
            layers[id(layer)] = QuantizedLinear(n, k, None, torch.float16, weights.nbytes)
            layers[id(layer)].fill(weights, None)
    exact = copy.deepcopy(plain.half()).float()(x)
    # Each layer is taken for one that has been copied already.
    return copy.deepcopy(plain, layers), plain, x, exact


IMAGES = (64, 3, 224, 224)
# How to make it, the shape of its input, and its type.
NETWORKS = {
    "Llama-prefill": (Llama, (4, 512), torch.bfloat16),
    "Llama-decode": (DecodeStep, (1, 1), torch.bfloat16),
    "ViT-B": (lambda: Network("ViTForImageClassification"), IMAGES, torch.float16),
    # Its default scale of 1e-6 would hide each block's work from the check.
    "ConvNeXt-T": (
        lambda: Network("ConvNextForImageClassification", layer_scale_init_value=0.5),
        IMAGES,
        torch.float16,
    ),
    "BERT-base": (lambda: Network("BertModel"), (32, 128), torch.float16),
    "GPT-2": (lambda: Network("GPT2LMHeadModel"), (8, 512), torch.float16),
    "ResNet-50": (lambda: Network("ResNetForImageClassification"), IMAGES, torch.float16),
    "MobileNetV2": (lambda: Network("MobileNetV2ForImageClassification"), IMAGES, torch.float16),
}


def prepared(name: str, device: str = "cuda") -> tuple[Any, Any]:
    make, shape, dtype = NETWORKS[name]
    torch.manual_seed(0)
    with torch.device(device):
        model = make()
        x = torch.randn(shape) if len(shape) == 4 else torch.randint(30000, shape)
    if norms := [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]:
        for norm in norms:  # Statistics of real activations keep the signal alive.
            norm.momentum = 1
        with torch.no_grad():
            model(x)
    return model.eval().to(dtype), x.to(dtype) if x.is_floating_point() else x
