import re

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import ROOT, normal, python

MLP = ROOT / "examples" / "mlp_layer.py"


def errors(done):
    assert done.returncode == 0, done.stderr
    return [float(x) for x in re.findall(r"relative error (\S+)", done.stdout)]


@pytest.mark.parametrize("name, shape", [("h.0.mlp.c_fc", (32, 96)), ("layer.0.fc1", (96, 32))])
def test_the_mlp_layer_from_a_file(tmp_path, name, shape):
    tensors = {f"{name}.weight": normal(*shape, dtype=np.float32), f"{name}.bias": normal(96)}
    save_file(tensors, tmp_path / "model.safetensors")
    found = errors(python(MLP, tmp_path / "model.safetensors"))
    assert len(found) == 2 and all(0 < error < 5e-4 for error in found)


@pytest.mark.toolchain
@pytest.mark.slow
def test_the_mlp_layer_of_distilgpt2():
    found = errors(python(MLP))
    assert len(found) == 2 and all(0 < error < 5e-4 for error in found)


@pytest.mark.gpu
def test_a_layer_of_that_size_on_the_card(tmp_path):
    tensors = {"h.0.mlp.c_fc.weight": normal(768, 3072) / 8, "h.0.mlp.c_fc.bias": normal(3072)}
    save_file(tensors, tmp_path / "model.safetensors")
    done = python(MLP, tmp_path / "model.safetensors", PORTABLE_GEMM_BACKEND=None)
    assert max(errors(done)) < 5e-4
    assert done.stdout.count("EMULATED") == 1


@pytest.mark.toolchain
def test_the_demo():
    done = python(ROOT / "examples" / "demo.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("[  PASSED  ]") == 2
