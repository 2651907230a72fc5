"""Pretrained models from Hugging Face, and one that is trained here."""

import re

import numpy as np
import pytest

import portable_gemm as pg
from portable_gemm import porting

pytestmark = pytest.mark.toolchain
SLOW = pytest.mark.slow
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
MATRIX_INSTRUCTIONS = {"sm75": r"mma\.sync", "gfx928": "mmac"}


def on_both_targets(model, dtype, **settings):
    native, records = porting.port(model, backend="native", strict=True, **settings), []
    for target, instruction in MATRIX_INSTRUCTIONS.items():
        records.append(
            ours := porting.port(model, target=target, dtype=dtype, strict=True, **settings)
        )
        comparison = porting.compare(native, ours)
        assert comparison.passed, comparison.problems
        assert ours.run.coverage >= 0.99 and comparison.unmatched == ([], [])
        if dtype == "f32":
            assert comparison.outputs[0].same_top == 1
        else:
            kernels = [
                x for layer in ours.layers if layer.dtype == "float16" for x in layer.kernels
            ]
            assert kernels and all(re.search(instruction, kernel) for kernel in kernels)
    assert porting.compare(*records).passed
    return records


@pytest.mark.parametrize(
    "model, dtype",
    [
        (MINI_LM, "f16"),
        pytest.param(MINI_LM, "f32", marks=SLOW),
        *(
            pytest.param(model, dtype, marks=SLOW)
            for model in ("microsoft/resnet-50", "distilbert/distilgpt2")
            for dtype in ("f32", "f16")
        ),
    ],
)
@pytest.mark.slow
def test_a_pretrained_model(model, dtype):
    on_both_targets(model, dtype)


@SLOW
def test_an_onnx_file_agrees_with_pytorch():
    from huggingface_hub import hf_hub_download

    wanted = porting.port(MINI_LM, backend="native")
    count = wanted.outputs[0].samples
    hidden = wanted.samples[sum(layer.samples for layer in wanted.layers) :][:count]
    for record in on_both_targets(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "f32"
    ):
        np.testing.assert_allclose(record.samples[-count:], hidden, atol=2e-5)


@SLOW
def test_training_on_the_digits(torch):
    from sklearn.datasets import load_digits

    from portable_gemm.torch import ported

    nn, digits = torch.nn, load_digits()
    x, labels = torch.tensor(digits.images / 16).float()[:, None], torch.tensor(digits.target)

    def predictions():
        torch.manual_seed(0)
        model = nn.Sequential(
            *(nn.Conv2d(1, 8, 3), nn.ReLU6(), nn.Conv2d(8, 16, 3, stride=2), nn.ReLU6()),
            *(nn.Flatten(), nn.Linear(64, 10)),
        )
        optimiser = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(6):
            for batch in torch.randperm(1500).split(50):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(x[batch]), labels[batch]).backward()
                optimiser.step()
        return model(x[1500:]).argmax(1)

    stock, ours = (predictions() == labels[1500:]).float().mean(), []
    for target in MATRIX_INSTRUCTIONS:
        with pg.use(target=target), ported(strict=True) as coverage:
            ours.append(predictions())
        assert coverage.multiply_adds > 10**7
    assert (ours[0] == labels[1500:]).float().mean() >= stock > 0.8
    assert torch.equal(*ours)
