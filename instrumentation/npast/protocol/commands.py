"""An engine's command and environment: what may be kept of them, and the settings in them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

HIDDEN = "***"
# Names such as --api-key and HF_TOKEN. A prompt is no setting, so it goes too.
_SECRET = r"(?i:[\w-]*(?:key|keys|token|secret|password|authorization))|-hft"
_SECRET_FLAG = re.compile(rf"(?=-)(?:{_SECRET}|-p|--prompt|-sys|--system[-_]prompt)")
# The same within one word, as in a shell's script, NAME=value or JSON.
_INLINE = re.compile(
    rf"""((?<![\w-])(?:(?:{_SECRET})(?:=|"?: *)|(?=-)(?:{_SECRET}) +))("[^"]*"|'[^']*'|\S+)"""
)
_IN_URL = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=\?)\S*=\S*")
_ENGINE_VARIABLE = re.compile(
    r"(?:LLAMA|GGML|OLLAMA|OMP)_\w+|\w+_VISIBLE_DEVICES|HSA_OVERRIDE_GFX_VERSION"
)
_ADDRESS_VARIABLES = ("_HOST", "_PORT")
_FLAG = re.compile(r"--?[A-Za-z][\w-]*")
_LONGEST_WORD = 4096

# Each long flag's other names, among them its variable's if that does not follow from it.
_OTHER_NAMES = {
    "--model": "-m",
    "--alias": "-a",
    "--ctx-size": "-c",
    "--batch-size": "-b --batch",
    "--ubatch-size": "-ub --ubatch",
    "--parallel": "-np --n-parallel",
    "--threads": "-t",
    "--threads-batch": "-tb",
    "--n-gpu-layers": "-ngl --gpu-layers",
    "--flash-attn": "-fa",
    "--cache-type-k": "-ctk",
    "--cache-type-v": "-ctv",
    "--cache-ram": "-cram",
    "--kv-unified": "-kvu",
    "--no-kv-unified": "-no-kvu",
    "--slot-prompt-similarity": "-sps",
    "--ctx-checkpoints": "-ctxcp --swa-checkpoints",
    "--model-draft": "-md --spec-draft-model",
    "--n-predict": "-n --predict",
}
_LONG_FLAGS = {other: flag for flag, others in _OTHER_NAMES.items() for other in others.split()}
_NO_SETTINGS = ("--host", "--port")


def without_secrets(words: Sequence[str], keys: Iterable[str] = ()) -> tuple[str, ...]:
    """`keys` are known to be secret, wherever they stand."""
    kept = []
    for before, word in zip(["", *words], words, strict=False):
        if _SECRET_FLAG.fullmatch(before) or any(
            key in re.split(r"[\s=,'\"]", word) for key in keys
        ):
            word = HIDDEN
        word = word[:_LONGEST_WORD].encode(errors="backslashreplace").decode()
        word = _INLINE.sub(rf"\1{HIDDEN}", word)
        kept.append(_IN_URL.sub(HIDDEN, word) if "://" in word else word)
    return tuple(kept)


def engine_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Choose the variables that change what an engine does, without secrets."""
    return {
        name: without_secrets([value])[0]
        for name, value in sorted(environment.items())
        if value
        and _ENGINE_VARIABLE.fullmatch(name)
        and not (re.fullmatch(_SECRET, name) or name.endswith(_ADDRESS_VARIABLES))
    }


def settings_in(words: Sequence[str], variables: Mapping[str, str] | None = None) -> dict[str, str]:
    """Give each setting by its long flag. The last one counts, and flags come after variables."""
    given = [
        ("--" + name.removeprefix("LLAMA_ARG_").lower(), value)
        for name, value in (variables or {}).items()
        if name.startswith("LLAMA_ARG_")
    ]
    start = _engine_at(words)
    for flag, value in zip(words[start:], [*words[start + 1 :], ""], strict=False):
        if _FLAG.fullmatch(flag) and " -" not in value:  # That would be a shell's script.
            given.append((flag, "" if _FLAG.fullmatch(value) else value))
    named = ((_long_flag(flag), value) for flag, value in given)
    return {flag: value for flag, value in named if flag not in _NO_SETTINGS}


def with_flags(
    words: Sequence[str], add: Sequence[str] = (), drop: Iterable[str] = ()
) -> list[str]:
    """Give the command with `add` at its end, and without what those replace or `drop` names."""
    gone, kept, skipping = {*drop, *settings_in(add)}, [], False
    start = _engine_at(words)
    for word in words[start:]:
        if is_flag := bool(_FLAG.fullmatch(word)):
            skipping = _long_flag(word) in gone
        if not skipping:
            kept.append(word)
        skipping = skipping and is_flag
    return [*words[:start], *kept, *add]


def port_in(words: Sequence[str]) -> int | None:
    ports = [value for flag, value in pairwise(words) if flag == "--port"]
    return int(ports[-1]) if ports and re.fullmatch(r"[0-9]{1,5}", ports[-1]) else None


def _long_flag(word: str) -> str:
    flag = word.replace("_", "-")
    return _LONG_FLAGS.get(flag, flag)


def _engine_at(words: Sequence[str]) -> int:
    """What stands before the engine's name is for a program such as `taskset`."""
    return next((at for at, word in enumerate(words) if _is_engine(word)), 0)


def _is_engine(word: str) -> bool:
    return bool(re.search(r"(?:^|[/\\])(?:llama(?:-server)?|ollama\w*)(?:\.exe)?$", word))
