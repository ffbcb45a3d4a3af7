"""The shape of a transformer, from its Hugging Face `config.json`."""

from pathlib import Path
from typing import Any

import msgspec

from rungauge.errors import RungaugeError
from rungauge.prediction import documents

# Our key, and the keys that may hold it. The first that is set wins.
_KEYS = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "hidden": ("hidden_size", "n_embd", "d_model", "n_embed", "dim"),
    "heads": ("num_attention_heads", "n_head", "n_heads", "num_heads"),
    "sequence": ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length"),
    "vocabulary": ("vocab_size", "padded_vocab_size"),
    "kv_heads": ("num_key_value_heads", "num_kv_heads", "kv_n_heads", "multi_query_group_num"),
    "head_size": ("head_dim",),
    "feed_forward": ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim"),
    "experts": ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"),
    "experts_per_token": ("num_experts_per_tok", "moe_top_k"),
    "expert_feed_forward": ("moe_intermediate_size",),
    "shared_feed_forward": ("shared_expert_intermediate_size",),
    "dense_layers": ("first_k_dense_replace",),
    "kv_rank": ("kv_lora_rank",),
    "query_rank": ("q_lora_rank",),
    "rotary_size": ("qk_rope_head_dim",),
    "value_size": ("v_head_dim",),
}
_DROPOUTS = ("resid_pdrop", "hidden_dropout_prob", "hidden_dropout", "dropout")
_ENCODERS = {"bert", "roberta", "xlm-roberta", "electra", "distilbert", "megatron-bert"}
# Families that predate rotary positions, and those whose MLP has two matrices and no gate.
_LEARNED = _ENCODERS | {"gpt2", "gpt_neo", "gpt_bigcode", "opt", "mpt"}
_UNGATED = _LEARNED | {"gpt_neox", "gptj", "bloom", "falcon", "phi", "starcoder2", "nemotron"}
_WINDOWED = {"mistral", "mixtral", "starcoder2", "phi3"}  # In every layer.
_OTHER_BLOCKS = ("mamba_d_state", "state_size", "layers_block_type", "linear_num_value_heads")


def read(path: Path) -> dict[str, Any]:
    """A job file's `[model]` table. Its `sequence` is the longest that the model allows."""
    try:
        config = msgspec.json.decode(documents.read_text(path), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise RungaugeError(
            f"{path} is not a model's config.json: {error}. Give the file as it was published."
        ) from None
    for nested in ("text_config", "attn_config", "ffn_config"):
        if isinstance(config.get(nested), dict):
            config |= {key: value for key, value in config[nested].items() if value != ""}
    model = {
        ours: next(config[key] for key in theirs if config.get(key))
        for ours, theirs in _KEYS.items()
        if any(config.get(key) for key in theirs)
    }
    _check(path, config, model)
    family = str(config.get("model_type"))
    model |= {
        "gated": family not in _UNGATED,
        "rotary": family not in _LEARNED,
        "causal": family not in _ENCODERS,
        "dropout": any(config.get(key) for key in _DROPOUTS),
        # A saved file leaves out what the base class has by default.
        "tied_embeddings": config.get("tie_word_embeddings", True),
    }
    if family in _WINDOWED and config.get("sliding_window"):
        model["window"] = config["sliding_window"]
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        model["kv_heads"] = 1
    numbers = {key: value for key, value in (config | model).items() if type(value) in (int, float)}
    return model | _derived(numbers)


def _derived(numbers: dict[str, Any]) -> dict[str, Any]:
    model = {}
    if "kv_rank" in numbers:
        model["head_size"] = numbers.get("qk_nope_head_dim", 0) + numbers.get("rotary_size", 0)
    if "n_shared_experts" in numbers and "expert_feed_forward" in numbers:
        model["shared_feed_forward"] = numbers["n_shared_experts"] * numbers["expert_feed_forward"]
    if "expansion_ratio" in numbers and "hidden" in numbers and "feed_forward" not in numbers:
        model["feed_forward"] = numbers["expansion_ratio"] * numbers["hidden"]
    return model


def _check(path: Path, config: dict[str, Any], model: dict[str, Any]) -> None:
    instead = "Describe the model in a job file's [model] table instead."
    unlike = [key for key in ("is_encoder_decoder", *_OTHER_BLOCKS) if config.get(key)]
    steps = ("decoder_sparse_step", "moe_layer_freq", "interleave_moe_layer_step")
    unlike += [key for key in steps if config.get(key) not in (None, 1)]
    unlike += [key for key in ("intermediate_size_mlp", "mlp_only_layers") if config.get(key)]
    if unlike:
        raise RungaugeError(
            f"{path} sets {unlike[0]}, so its model is not one stack of like transformer layers. "
            + instead
        )
    for key in ("layers", "hidden", "heads", "vocabulary"):
        if key not in model:
            raise RungaugeError(
                f"{path} has no {_KEYS[key][0]}, so it is not a language model's config.json. "
                + instead
            )
