import dataclasses
import json
import os
import shutil
import zipfile

import numpy as np
import pytest
from support import python

import portable_gemm as pg
from portable_gemm import porting
from portable_gemm.frameworks.products import Product
from portable_gemm.porting import recorder

pytestmark = pytest.mark.toolchain
MIXER = "small_models:mixer"


@pytest.fixture
def recorded(command, tmp_path):
    def record(name, *flags, model=MIXER):
        status, _, errors = command("port", model, "-o", tmp_path / name, *flags)
        assert status == 0, errors
        return tmp_path / name

    return record


def test_two_targets_and_the_framework_agree(command, recorded):
    ours = recorded("ours", "--dtype", "half", "--target", "gfx928")
    for other in (recorded("native", "--backend", "native"), recorded("sm75", "--target", "sm75")):
        status, output, _ = command("compare", other, ours)
        assert status == 0 and "PASSED: all 12" in output
        for text in (
            "activation (call 2)",
            "model:gemm(2x8x16, 2x16x8)",
            "mmac",
            "coverage: 100.00%",
            "EMULATED",
        ):
            assert text in output
    assert command("compare", other, ours, "--tolerance", 1e-6)[0] == 1


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("where", ["product", "norm"])
def test_a_planted_error_is_named(torch, command, recorded, monkeypatch, dtype, where):
    good, calls = recorded("good", "--dtype", dtype), []
    owner, name, count, layer = {
        "product": (Product, "run", 4, "blocks.2"),
        "norm": (torch.nn.LayerNorm, "forward", 2, "blocks.3"),
    }[where]
    original = getattr(owner, name)

    def faulty(*given):
        calls.append(given)
        return original(*given) * (1.01 if len(calls) == count else 1)

    monkeypatch.setattr(owner, name, faulty)
    status, output, _ = command("compare", good, recorded("bad", "--dtype", dtype), "--json")
    report = json.loads(output)
    assert (status, report["first_wrong"]) == (1, layer)
    assert ("own error in B" in report["problems"][0]) == (where == "product")


def test_identity_is_of_weights_and_inputs(torch, recorded, tmp_path):
    np.savez(tmp_path / "inputs.npz", np.ones((2, 3, 6, 6), np.float32))
    first = recorded("first")
    assert porting.compare(first, recorded("again")).passed
    for flags, what in (
        (["--seed", 1], "weights"),
        (["--inputs", tmp_path / "inputs.npz"], "inputs"),
    ):
        assert f"{what} differ" in porting.compare(first, recorded("other", *flags)).problems[0]


def test_nans_and_unmatched_layers(torch):
    nn = torch.nn
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Softmax(-1)), torch.full((1, 4), 1e6)
    wide = porting.port(model, x)
    model.append(nn.Identity())
    comparison = porting.compare(wide, porting.port(model, x, dtype="f16"))
    assert comparison.first_wrong.name == "0" and comparison.layers[1].nans == (0, 4)
    assert comparison.unmatched == ([], ["2"])
    assert model.training and model[0].weight.dtype == torch.float32


def test_a_strict_run_matches_one_that_is_not(torch):
    model = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    x = torch.randn(2, 8, 16)
    comparison = porting.compare(
        porting.port(model, x, backend="native"), porting.port(model, x, strict=True)
    )
    assert comparison.passed and "self_attn" in [row.name for row in comparison.layers]
    assert [len(each) for each in comparison.unmatched] == [0, 0]


def test_complex_buffers_noise_and_a_dataclass(torch):
    result = dataclasses.make_dataclass("Result", ["turned"])

    class Model(torch.nn.Module):
        def forward(self, x):
            return result((x * self.turn).imag + torch.randn_like(x))

    model, x = Model(), torch.ones(4)
    model.register_buffer("turn", torch.tensor(1j))
    comparison = porting.compare(porting.port(model, x), porting.port(model, x, dtype="f32"))
    assert comparison.passed and comparison.outputs[0].name == "output[turned]"
    for unusable in (torch.nn.LazyLinear(4), torch.nn.Linear(4, 4, device="meta")):
        with pytest.raises(pg.Error, match="cannot prepare"):
            porting.port(unusable, x)


def test_the_models_own_file_is_not_overwritten(command, tmp_path):
    status, _, errors = command("port", f"{tmp_path}/m.py:model", "-o", tmp_path / "m.py")
    assert status == 2 and "also an input" in errors


def test_a_record_is_of_bounded_size(torch, tmp_path, monkeypatch):
    model, x = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(9))), torch.randn(500, 1000)
    whole = porting.port(model, x)
    monkeypatch.setattr(recorder, "MAX_SAMPLES", 1000)
    porting.port(model, x).save(tmp_path / "small")
    assert (len(whole.samples), len(porting.Record.load(tmp_path / "small").samples)) == (
        102_400,
        1000,
    )
    assert porting.compare(whole, tmp_path / "small", tolerance=0).passed


def test_names_stay_text(torch, command, tmp_path):
    model = torch.nn.Sequential()
    model.add_module("<script>alert(1)</script>\n\x1b", torch.nn.Linear(4, 4))
    porting.port(model, torch.ones(1, 4)).save(path := tmp_path / "record")
    _, output, _ = command("compare", path, path, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "<svg" in page
    assert "\x1b" not in output and "http" not in page
    assert command("compare", path, path, "--html", path)[0] == 2


def test_damaged_records(command, recorded, tmp_path):
    good, bad = recorded("good"), tmp_path / "bad"
    content = good.read_bytes()
    cut = [content[:length] for length in range(0, len(content), 211)]
    flipped = [
        content[:i] + bytes([content[i] ^ 16]) + content[i + 1 :] for i in range(len(content))
    ]
    for damaged in cut + flipped[::13]:
        bad.write_bytes(damaged)
        try:  # Some bytes of a zip file mean nothing.
            assert porting.compare(good, bad, tolerance=1e-6).passed
        except pg.Error as error:
            assert f"{bad} is damaged" in str(error)
    with zipfile.ZipFile(good) as archive:
        text, samples = (archive.read(name) for name in archive.namelist())
    for old, new, message in (
        (b'"format": 1', b'"format": 2', "upgrade"),
        (b'"nans": 0', b'"nans": "0"', "nans has the wrong form"),
        (b'"operation": "gemm"', b'"operation": "fft"', "unknown kind"),
    ):
        with zipfile.ZipFile(bad, "w") as archive:
            archive.writestr("record.json", text.replace(old, new))
            archive.writestr("samples.f64", samples)
        status, _, errors = command("warm", bad)
        assert status == 2 and message in errors


def test_remote_code_runs_only_when_asked(command, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    status, _, errors = command("port", tmp_path, "-o", tmp_path / "record")
    assert status == 2 and "--trust-remote-code" in errors and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "flags, message",
    [
        (["missing_module:model"], "No module named"),
        (["small_models:missing"], "must be a function"),
        (["missing.onnx"], "No such file"),
        ([MIXER, "--dtype", "s8"], "dtype may be"),
        ([MIXER, "--shape", "1x2"], "makes its own inputs"),
        ([MIXER, "--inputs", __file__], "must be an .npz"),
        ([MIXER, "--backend", "native", "--precision", "f16"], "ieee or tf32"),
    ],
)
def test_bad_input(command, tmp_path, flags, message):
    status, _, errors = command("port", *flags, "-o", tmp_path / "record")
    assert status == 2 and message in errors and not os.listdir(tmp_path)


@pytest.mark.slow
def test_a_warmed_cache_serves_read_only_with_no_compiler(recorded, tmp_path):
    record = recorded("native", "--backend", "native")
    done = python("-m", "portable_gemm", "warm", record, PORTABLE_GEMM_CACHE_DIR=tmp_path / "cache")
    assert done.returncode == 0, done.stderr
    shutil.copytree(tmp_path / "cache", copy := tmp_path / "copy")
    for path in (*copy.rglob("*"), copy):
        path.chmod(0o500)
    arguments = "-m", "portable_gemm", "port", MIXER, "-o", tmp_path / "ours"
    bare = {"PORTABLE_GEMM_CACHE_DIR": copy, "CXX": "missing"}
    done = python(*arguments, **bare)
    # On a slow machine, `port` also says which layer it has reached.
    complaints = [line for line in done.stderr.splitlines() if not line.startswith("layer ")]
    assert (done.returncode, complaints) == (0, [])
    assert porting.compare(record, tmp_path / "ours").passed
    assert "needs a C++17 compiler" in python(*arguments, "--dtype=f16", **bare).stderr


def test_profile_and_tune(command, recorded, device, tmp_path, monkeypatch):
    monkeypatch.setenv("PORTABLE_GEMM_CACHE_DIR", str(tmp_path / "cache"))
    record = recorded("record", "--dtype", "f16")
    status, output, _ = command("profile", record, "--output", tmp_path / "report.csv")
    assert status == 0 and output.count(" yes ") == 5 and "(3 calls)" in output
    assert (" - " in output) == (device == "cpu")
    status, output, errors = command("tune", record)
    if device == "cpu":
        assert status == 2 and "needs a GPU" in errors
    else:
        assert status == 0 and output.count("kept in") == 4
        assert porting.compare(record, recorded("tuned", "--dtype", "f16")).passed
        assert porting.compare(record, recorded("native", "--backend", "native")).passed
        assert command("warm", record)[0] == 0
