import shlex

import pytest

from rungauge.launch.secrets import redact


@pytest.mark.parametrize(
    "line",
    [
        "train --hf-token S3CR3T --lr 1",
        "train --apiKey=S3CR3T",
        "env AWS_SECRET_ACCESS_KEY=S3CR3T train",
        "train wandb.api_key=S3CR3T",
        "train --db postgres://me:S3CR3T@host/db",
        "train --data 'https://host/x?a=1&sig=S3CR3T'",
        "sh -c 'export TOKEN=\"S3CR3T too\"; train --password S3CR3T'",
        """train --config '{"password": "S3CR3T"}'""",
        "curl -H 'Authorization: Bearer S3CR3TS3CR3T'",
        "train hf_S3CR3TS3CR3TS3CR3T",
    ],
)
def test_credentials_are_hidden(line):
    assert "S3CR3T" not in " ".join(redact(shlex.split(line), {}))


def test_ordinary_options_stay():
    command = shlex.split("train --tokenizer gpt2 --max-tokens 512 --passes 3 --author me lr=0.1")
    assert redact(command, {"PWD": "gpt2 --max-tokens"}) == command
