import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rungauge.errors import RungaugeError
from rungauge.prediction.planning import job_files
from rungauge.prediction.planning.blocks import size


def config(**keys):
    Path("config.json").write_text(json.dumps(keys))
    return job_files.read(Path("config.json"))[0].model


def test_llama_has_its_published_size(files):
    job, assumed = job_files.read(Path("llama"))
    assert size(job.model).parameters == 70_553_706_496
    assert (job.model.sequence, job.training.global_batch, len(assumed)) == (4096, 1024, 2)


def test_an_assumed_batch_suits_the_device_count(files):
    assert job_files.read(Path("llama"), ranks=96)[0].training.global_batch == 768


def test_mixtral_has_its_published_size():
    model = config(
        model_type="mixtral",
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
        num_local_experts=8,
        num_experts_per_tok=2,
        vocab_size=32000,
        tie_word_embeddings=False,
        sliding_window=None,
    )
    assert size(model)[:2] == (46_702_792_704, 12_879_925_248)


def test_deepseek_has_its_published_size():
    model = config(
        model_type="deepseek_v3",
        hidden_size=7168,
        intermediate_size=18432,
        num_hidden_layers=61,
        num_attention_heads=128,
        vocab_size=129280,
        n_routed_experts=256,
        n_shared_experts=1,
        num_experts_per_tok=8,
        moe_intermediate_size=2048,
        first_k_dense_replace=3,
        tie_word_embeddings=False,
        kv_lora_rank=512,
        q_lora_rank=1536,
        v_head_dim=128,
        qk_nope_head_dim=128,
        qk_rope_head_dim=64,
    )
    assert size(model)[:2] == pytest.approx((671.0e9, 37.5e9), rel=2e-3)


def test_gpt2_has_its_published_size():
    shape = {"n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, "n_inner": None}
    model = config(model_type="gpt2", vocab_size=50257, resid_pdrop=0.1, **shape)
    assert size(model).parameters == pytest.approx(124_439_808, rel=1e-3)
    assert model.dropout


def test_a_job_may_build_on_a_config_beside_it(files):
    Path("llama/job.toml").write_text(
        '[model]\nconfig = "config.json"\nlayers = 2\nsequence = 8192'
    )
    job, _ = job_files.read(
        Path("llama/job.toml"), ["parallel.sequence=true", "Training.tokens=1T"]
    )
    assert (job.model.layers, job.model.hidden, job.training.global_batch) == (2, 8192, 512)
    assert job.parallel.sequence is True


def test_a_job_as_windows_saves_it_is_the_same(files):
    clean = Path("job.toml").read_text()
    typed = clean.replace('"fp16"', '" FP16 "').replace("[model]", "[Model]")
    typed = typed.replace("global_batch", "global-batch").replace("\n", "\r\n")
    Path("JOB.TOML").write_bytes(typed.encode("utf-8-sig"))
    assert job_files.read(Path("JOB.TOML")) == job_files.read(Path("job.toml"))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.layer=3", "model.layer is not a key. Did you mean layers"),
        ("model.micro_batch=3", "belongs at training.micro_batch"),
        ("model.layers=0", "model.layers: expected int >= 1"),
        ("model.layers=100000", "<= 4096"),
        ("model.heads=15", "does not divide model.hidden"),
        ("model.kv_heads=3", "does not divide model.heads"),
        ("model.experts_per_token=2", "more than model.experts"),
        ("training.recompute=ful", "Did you mean full"),
        ("training.precision=int4", "fp32, tf32, fp16"),
        ("model.config=absent.json", "Cannot read absent.json"),
        ("tensor=4", "TABLE.KEY=VALUE"),
    ],
)
def test_mistakes_are_placed(files, setting, message):
    with pytest.raises(RungaugeError, match=message):
        job_files.read(Path("job.toml"), [setting])


def test_other_architectures_are_refused():
    with pytest.raises(RungaugeError, match="is_encoder_decoder"):
        config(is_encoder_decoder=True, d_model=512, num_layers=6, num_heads=8, vocab_size=100)
    with pytest.raises(RungaugeError, match="no num_hidden_layers"):
        config(name="a package")


def test_amounts():
    written = ("1.4T", "1400 billion", "1,400,000,000,000", "14e11", 1.4e12)
    assert [job_files.amount(text, "") for text in written] == pytest.approx([1.4e12] * 5)
    for text in ("1,4T", "0", "-3B", "lots", "nan", "1e99"):
        with pytest.raises(RungaugeError, match="not a count"):
            job_files.amount(text, "")


def test_any_config_is_read_or_refused(files):
    clean = json.loads(Path("llama/config.json").read_text())
    keys = [*clean, "kv_lora_rank", "n_shared_experts", "expansion_ratio", "text_config"]
    values = (
        st.none() | st.integers(-2, 300) | st.floats(-9, 1e30) | st.sampled_from(["x", [1], {}])
    )

    @settings(max_examples=60)
    @given(st.dictionaries(st.sampled_from(keys), values, max_size=3))
    def check(changes):
        try:
            model = config(**clean | changes)
        except RungaugeError:
            return
        assert size(model).parameters > 0

    check()
