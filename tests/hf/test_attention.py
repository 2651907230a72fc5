"""The attention implementation for transformers, against that library's eager one."""

import warnings

import pytest

import portable_gemm as pg

pytestmark = pytest.mark.toolchain
slow = pytest.mark.slow
SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
MODELS = {
    "llama": {},
    "gemma2": {"sliding_window": 3, "attn_logit_softcapping": 0.5},
    "gpt_oss": {"sliding_window": 3, "num_local_experts": 2, "num_experts_per_tok": 2},
}


def loaded(folder, model, **options):
    """As `hf.load` gives it, and with eager attention."""
    from portable_gemm import hf

    model.save_pretrained(folder)
    return hf.load(folder, **options), type(model).from_pretrained(
        folder, attn_implementation="eager"
    )


def tiny(torch, kind, **changes):
    import transformers

    torch.manual_seed(0)
    sizes = SIZES | MODELS[kind] | changes
    config = transformers.AutoConfig.for_model(kind, **sizes, initializer_range=0.3)
    return transformers.AutoModelForCausalLM.from_config(config)


def left_padded(torch, device):
    tokens = torch.randint(3, 64, (2, 7), device=device)
    tokens[1, :3] = 0
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long()}


def is_fused(launches, device):
    return device == "cuda" or any("struct Attention" in each.source for each in launches)


@pytest.mark.parametrize("cache", ["dynamic", pytest.param("static", marks=slow)])
@pytest.mark.parametrize("kind", [pytest.param(x, marks=[slow] * (x == "llama")) for x in MODELS])
def test_generating(torch, device, tmp_path, launches, kind, cache):
    ours, theirs = (x.to(device) for x in loaded(tmp_path, tiny(torch, kind)))
    assert ours.config._attn_implementation == "portable_gemm"
    settings = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    settings |= {"cache_implementation": cache, "disable_compile": True}
    batch = left_padded(torch, device)
    for given in (batch, {name: x[:1, :2] for name, x in batch.items()}):
        got, wanted = (x.generate(**given, **settings).logits for x in (ours, theirs))
        torch.testing.assert_close(got, wanted, atol=2e-4, rtol=1e-4)
    assert is_fused(launches, device)


@slow
@pytest.mark.parametrize("kind", MODELS)
def test_gradients(torch, device, tmp_path, kind):
    tokens, found = torch.randint(3, 64, (2, 7), device=device), []
    for model in loaded(tmp_path, tiny(torch, kind)):
        model.to(device)(tokens, labels=tokens).loss.backward()
        found.append([x.grad for x in model.parameters()])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


@slow
def test_an_encoder_and_a_decoder_with_position_biases(torch, tmp_path, launches):
    import transformers

    config = transformers.T5Config(vocab_size=64, d_model=16, d_kv=8, d_ff=16, num_layers=1)
    models = loaded(tmp_path, transformers.T5ForConditionalGeneration(config))
    given = left_padded(torch, "cpu") | {"decoder_input_ids": torch.randint(64, (2, 4))}
    with torch.no_grad():
        torch.testing.assert_close(*(x(**given).logits for x in models), atol=1e-4, rtol=1e-4)
    assert is_fused(launches, "cpu")


def test_weights_and_dropout_are_spelt_out_with_a_warning(torch, tmp_path):
    from portable_gemm.frameworks.torch.attention.running import warn_of_decomposing

    warn_of_decomposing.cache_clear()
    ours, theirs = loaded(tmp_path, tiny(torch, "gpt_oss", attention_dropout=0.5))
    tokens = torch.randint(3, 64, (2, 7))
    with pytest.warns(RuntimeWarning, match="weights were asked for"):
        got = ours(tokens, output_attentions=True)
    wanted = theirs(tokens, output_attentions=True)
    torch.testing.assert_close(got.attentions, wanted.attentions, atol=1e-5, rtol=1e-4)
    with pytest.warns(RuntimeWarning, match="dropout"):
        assert not torch.equal(ours.train()(tokens).logits, ours(tokens).logits)


def test_the_users_choice_stands(torch, tmp_path):
    ours, _ = loaded(tmp_path, tiny(torch, "llama"), attn_implementation="sdpa")
    assert ours.config._attn_implementation == "sdpa"
    config = type(ours.config).from_pretrained(tmp_path, attn_implementation="eager")
    assert loaded(tmp_path, ours, config=config)[0].config._attn_implementation == "eager"
    ours, _ = loaded(tmp_path, ours, output_attentions=True)
    assert len(ours(torch.ones(1, 3, dtype=int)).attentions) == 2


UNUSUAL = {  # Their attention is not marked causal, or is their own.
    "pegasus_x": {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "block_size": 4},
    "gemma2": SIZES | {"use_bidirectional_attention": True},
    "bloom": {"hidden_size": 32, "n_layer": 1, "n_head": 2},
    "xglm": {"d_model": 32, "ffn_dim": 32, "num_layers": 1, "attention_heads": 2},
    "mpt": {"d_model": 32, "n_layers": 1, "n_heads": 2},
}


@pytest.mark.parametrize("kind", [pytest.param(x, marks=[slow] * (x != "bloom")) for x in UNUSUAL])
@pytest.mark.filterwarnings("ignore:.*an attention of its own")
def test_no_model_loses_its_mask(torch, tmp_path, kind):
    import transformers

    torch.manual_seed(0)
    sizes = UNUSUAL[kind] | {"vocab_size": 64, "initializer_range": 0.3, "init_std": 0.3}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    model = transformers.AutoModel.from_config(config)
    models = loaded(tmp_path, model, attn_implementation="portable_gemm")
    batch = left_padded(torch, "cpu")
    for given in (batch, {"input_ids": batch["input_ids"][:1]}):
        given |= {"decoder_input_ids": given["input_ids"]} if config.is_encoder_decoder else {}
        with torch.no_grad():
            got, wanted = (x(**given)[0][:, 3:] for x in models)
        torch.testing.assert_close(got, wanted, atol=2e-4, rtol=1e-3)


def test_the_usual_models_need_no_causal_mask(torch):
    import transformers

    from portable_gemm.frameworks.hf import masks

    kinds = transformers.LlamaModel, transformers.GptOssModel, transformers.Qwen3MoeModel
    assert {masks._kind_in(kind.__module__) for kind in kinds} == {masks.IMPLIED}


def test_a_model_with_its_own_kind_of_attention_is_left_alone(torch):
    import transformers

    from portable_gemm import hf  # noqa: F401
    from portable_gemm.frameworks.hf.attention import _takes_any_implementation, attend

    kinds = transformers.LlamaModel, transformers.BloomModel, transformers.DeepseekV32Model
    assert list(map(_takes_any_implementation, kinds)) == [True, False, False]
    x = torch.ones(1, 1, 2, 8)
    with pytest.raises(pg.Error, match="indices, which ours does not take"):
        attend(torch.nn.Identity(), x, x, x, None, indices=x)


@slow
@pytest.mark.parametrize("backend", ["portable_gemm", "aot_eager"])
def test_compiled_for_any_length(torch, device, tmp_path, launches, backend):
    ours, theirs = (x.to(device) for x in loaded(tmp_path, tiny(torch, "gemma2")))
    torch.compiler.reset()
    fast = torch.compile(ours, backend=backend, fullgraph=True, dynamic=True)
    for length in (5, 9):
        tokens = torch.randint(3, 64, (2, length), device=device)
        with torch.no_grad():
            got, wanted = (x(tokens, use_cache=False).logits for x in (fast, theirs))
        torch.testing.assert_close(got, wanted, atol=2e-4, rtol=1e-4)
    assert is_fused(launches, device)


@slow
def test_its_records_match_a_native_runs(torch, tmp_path):
    from portable_gemm import porting

    model, given = loaded(tmp_path, tiny(torch, "gemma2"))[0], left_padded(torch, "cpu")
    native, ours = porting.port(model, given, backend="native"), porting.port(model, given)
    comparison = porting.compare(native, ours)
    assert comparison.passed and comparison.unmatched == ([], []), comparison.problems
    assert (native.run.coverage, ours.run.coverage) == (0, 1)


@slow
@pytest.mark.parametrize("target, way", [("sm75", "load"), ("gfx928", "load"), ("gfx928", "sdpa")])
def test_a_real_model_writes_the_same_tokens(torch, launches, target, way):
    import transformers

    from portable_gemm import hf
    from portable_gemm.torch import ported

    name = "distilbert/distilgpt2"
    words = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    words.pad_token = words.eos_token
    prompts = ["Once upon a time, in a land far away, there", "The weather"]
    given = {**words(prompts, padding=True, return_tensors="pt"), "max_new_tokens": 4}
    given |= {"do_sample": False, "pad_token_id": words.pad_token_id}
    stock = transformers.AutoModelForCausalLM.from_pretrained(name)
    model = hf.load(name) if way == "load" else stock
    with warnings.catch_warnings(), pg.use(target=target), ported(strict=True) as coverage:
        warnings.simplefilter("error", RuntimeWarning)
        got = model.generate(**given)
    assert torch.equal(got, stock.generate(**given)) and coverage.fraction == 1
    assert sum("struct Mixing" in each.source for each in launches) == 4 * stock.config.n_layer
