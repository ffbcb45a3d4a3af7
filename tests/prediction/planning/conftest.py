import json
from pathlib import Path

import pytest

import rungauge

JOB = """
[model]
layers = 8
hidden = 2048
heads = 16
sequence = 1024
[training]
global_batch = 64
micro_batch = 2
precision = "fp16"
recompute = "full"
attention = "standard"
[parallel]
data = 4
tensor = 2
pipeline = 2
"""
CLUSTER = """
nodes = 2
[node]
accelerator = "a100-80gb"
accelerators = 8
link = "300 GB/s"
[network]
topology = "fat-tree"
bandwidth = "800 Gbit/s"
latency = "5 us"
"""
LLAMA_70B = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": False,
}


@pytest.fixture
def files(own_folder):
    Path("job.toml").write_text(JOB)
    Path("cluster.toml").write_text(CLUSTER)
    Path("llama").mkdir()
    Path("llama/config.json").write_text(json.dumps(LLAMA_70B))


@pytest.fixture
def predict(files):
    """The only prediction for the job, amended by `settings`."""

    def one(*settings, source="job.toml", cluster="cluster.toml", **options):
        run = rungauge.predict(source, cluster, settings=settings, **options)
        [prediction] = rungauge.summary(run).predictions
        return prediction

    return one
