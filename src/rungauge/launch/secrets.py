"""What of a command line and an environment may be stored in a run that will be shared."""

import os
import re
from collections.abc import Mapping, Sequence

HIDDEN = "[redacted]"

# Settings that change speed and cannot hold a credential.
_SETTINGS = frozenset(
    {
        *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_PROC_BIND"),
        *("CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING", "PYTORCH_CUDA_ALLOC_CONF"),
        *("NCCL_ALGO", "NCCL_PROTO", "SLURM_JOB_ID", "SLURM_STEP_ID"),
    }
)

# A whole word of a name: `--hf-token` and `apiKey`, but not `--tokenizer` or `--max-tokens`.
_SECRET_NAME = re.compile(
    r"(?:^|[-_.])(?:key|pass|pw|pwd|pat|auth|authorization|cookie|dsn|sig|signature|webhook)(?:$|[-_.])"
    r"|(?:token|(?:api|access|secret|private)key)(?:$|[-_.])|secret|passw|passphrase|credential"
)
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s&;,"']+)"""
_ASSIGNMENT = re.compile(rf"""(?<![\w.-])([\w.-]+)(?=(["']?\s*[=:]\s*|\s+)({_VALUE}))""")
_SHAPES = re.compile(
    r"(?<=://)[^/\s]+(?=@)"  # The user and password of a URL.
    r"|(?i:(?<=\bbearer )|(?<=\bbasic ))[\w.~+/=-]{8,}"
    r"|\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|wandb_v1_)[\w-]{16,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+"
    r"|(?<=\blogin )[\w-]{20,}"
)


def settings(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: _text(environment[name]) for name in sorted(_SETTINGS & environment.keys())}


def _text(value: str) -> str:
    return os.fsencode(value).decode(errors="replace")


def _is_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(_SECRET_NAME.search(words)) and name not in ("PWD", "OLDPWD")


def _redact_within(text: str) -> str:
    """For an argument that is itself a script, a URL or JSON."""
    text = _SHAPES.sub(HIDDEN, text)
    kept, position = [], 0
    for found in _ASSIGNMENT.finditer(text):
        name, joint = found[1], found[2]
        assigns = name.startswith("-") or not joint.isspace()
        if found.start() >= position and assigns and _is_secret(name):
            kept += [text[position : found.start(3)], HIDDEN]
            position = found.end(3)
    return "".join(kept) + text[position:]


def redact(command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """The command without values that look like credentials, by their name or by their shape."""
    known = [v for name, v in environment.items() if len(v) >= 6 and _is_secret(name)]
    redacted = []
    for previous, argument in zip(["", *command], command, strict=False):
        name, assigns, _ = argument.partition("=")
        follows_name = re.fullmatch(r"-[\w.-]+", previous) and _is_secret(previous)
        if (follows_name and not argument.startswith("--")) or (
            previous in ("-u", "--user") and re.fullmatch(r"[^\s:/]+:\S+", argument)
        ):
            argument = HIDDEN
        elif assigns and re.fullmatch(r"[\w.+-]+", name) and _is_secret(name):
            argument = f"{name}={HIDDEN}"
        else:
            for value in sorted(known, key=len, reverse=True):
                argument = argument.replace(value, HIDDEN)
            argument = _redact_within(argument)
            if previous == "login" and re.fullmatch(r"[\w-]{20,}", argument):
                argument = HIDDEN
        redacted.append(_text(argument))
    return redacted


def program_name(command: Sequence[str]) -> str:
    """A child process's program and script, and none of its other arguments."""
    scripts = [a for a in command[1:3] if re.fullmatch(r"[\w./-]+\.(py|sh)|.*/bin/[\w.-]+", a)]
    return " ".join(os.path.basename(word.split(" ")[0]) for word in [*command[:1], *scripts[:1]])
