import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npast.protocol.commands import engine_variables, settings_in, with_flags, without_secrets


@pytest.mark.parametrize(
    "command",
    [
        "llama-server --api-key hunter2",
        "llama-server --api_key hunter2 -c 1",
        "llama-server -hft hunter2",
        "llama-server --hf-token=hunter2",
        "llama-server -mu https://me:hunter2@host/m.gguf",
        "llama-server -mu https://host/m.gguf?signature=hunter2",
        "llama-server -sys 'You know hunter2'",
        "env HF_TOKEN=hunter2 llama-server",
        "docker run -e LLAMA_API_KEY=hunter2 image",
        """sh -c 'llama-server --api-key "hunter2 too" -c 1'""",
        """llama-server --mcp '{"Authorization": "Bearer hunter2"}'""",
    ],
)
def test_no_secret_stays_in_a_command(command):
    kept = without_secrets(shlex.split(command))
    assert "hunter2" not in " ".join(kept)
    assert kept[0] == command.split()[0]


def test_ordinary_settings_stay_as_they_are():
    words = "ls --api-key-file k.txt --image-max-tokens 9 --keep 4 --override-kv tokenizer.x=int:1"
    assert without_secrets(words.split()) == tuple(words.split())
    assert without_secrets(["start.sh", "hunter2"], ["hunter2"]) == ("start.sh", "***")
    environment = {"LLAMA_API_KEY": "x", "LLAMA_ARG_CTX_SIZE": "9", "HOME": "/", "HF_TOKEN": "x"}
    assert engine_variables(environment) == {"LLAMA_ARG_CTX_SIZE": "9"}


def test_settings_go_by_their_long_flags_and_the_last_one_counts():
    words = [
        "taskset",
        "-c",
        "3",
        "/bin/llama-server",
        "-c",
        "1",
        "--ctx_size",
        "2",
        "-ngl",
        "-1",
        "--mlock",
        "--port",
        "9",
    ]
    assert settings_in(words, {"LLAMA_ARG_N_PARALLEL": "4", "LLAMA_ARG_CTX_SIZE": "7"}) == {
        "--parallel": "4",
        "--ctx-size": "2",
        "--n-gpu-layers": "-1",
        "--mlock": "",
    }


@given(st.lists(st.text(st.sampled_from("-=:\"' /?@akeytoKEY\udc80"), max_size=20), max_size=8))
def test_any_words_can_be_read_and_stored(words):
    kept = without_secrets(words)
    assert len(kept) == len(words)
    assert "".join([*kept, *settings_in(kept)]).encode() is not None


def test_added_flags_replace_their_other_names_and_dropped_ones_take_their_value_along():
    words = [
        "taskset",
        "-c",
        "0",
        "llama-server",
        "-c",
        "512",
        "-md",
        "d.gguf",
        "--mlock",
        "-np",
        "-1",
        "--spec_type",
        "a",
        "-m",
        "m",
    ]
    changed = with_flags(
        words, ["--ctx-size", "9", "--parallel", "1"], ["--model-draft", "--spec-type"]
    )
    assert " ".join(changed) == "taskset -c 0 llama-server --mlock -m m --ctx-size 9 --parallel 1"
