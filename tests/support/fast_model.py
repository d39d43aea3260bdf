"""A model as quick as a large one on a GPU: one narrow layer of random weights.

It has the demo model's tokenizer and chat template. It says `PLAIN_WORDS` in any order, and never
ends an answer by itself. Give llama-server `-fa on`, or the attention over a long prompt takes
gigabytes.
"""

import os
import zlib
from pathlib import Path

import gguf
import numpy as np

from npast.demo.model import demo_model
from tests.support.processes import TOOLS

OWN_VOCABULARY = 49_152
CONTEXT = 262_144
WIDTH = 32
# Their logits are about 40 above the rest, among which are bytes that would fail llama-server.
PLAIN_WORDS = range(1000, 1040)
# Named after this file's text, so that no model of other weights is taken from the cache.
_FOLDER = TOOLS / f"fast-models-{zlib.crc32(Path(__file__).read_bytes()):08x}"


def fast_model(n_vocab=None, *, recurrent=False, window=0, phrases=(), habit=()):
    """The path of the GGUF file, which is made on first use. `n_vocab` pads or cuts the vocabulary.

    A `recurrent` model has no attention, so its tokens do not slow down as its context fills.
    With a `window`, its attention sees only so many tokens.
    Each of `phrases` becomes one token, after the vocabulary's own. In each pair of ids in
    `habit`, the second is the model's clear favourite after the first. Such a model has no liking
    for plain words.
    """
    n_vocab = n_vocab or OWN_VOCABULARY + len(phrases)
    words = f"-{zlib.crc32(repr((phrases, habit)).encode()):x}" if phrases else ""
    target = (
        _FOLDER
        / f"fast-{n_vocab}{'-recurrent' * recurrent}{f'-{window}' * bool(window)}{words}.gguf"
    )
    if not target.exists():
        _FOLDER.mkdir(parents=True, exist_ok=True)
        # Another process may be writing too, and an interrupted file must not pass for a model.
        partial = target.with_suffix(f".{os.getpid()}.partial")
        writer = gguf.GGUFWriter(
            partial, "mamba" if recurrent else "cohere2" if window else "llama"
        )
        writer.add_block_count(4 if window else 1)
        random = np.random.default_rng(1)
        tensors = _ends(writer, random, n_vocab, habit)
        tensors |= (_recurrence if recurrent else _attention)(writer, random)
        if window:
            writer.add_sliding_window(window)
            writer.add_logit_scale(1)
            writer.add_layer_norm_eps(1e-5)
            del tensors["blk.0.ffn_norm.weight"], tensors["output.weight"]
            # Its fourth layer sees everything, and the engine needs both kinds.
            layer = {name: one for name, one in tensors.items() if name.startswith("blk.0")}
            tensors |= {name.replace("0", n): one for name, one in layer.items() for n in "123"}
        elif not habit:
            _favour_plain_words(tensors)
        for name, weights in tensors.items():
            writer.add_tensor(name, weights)
        _add_tokenizer(writer, n_vocab, phrases)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        partial.replace(target)
    return target


def _favour_plain_words(tensors):
    """Give all tokens one last coordinate, which the layer keeps and only those words read."""
    tensors["token_embd.weight"][:, -1] = 3
    for name in ("attn_output", "ffn_down", "ssm_out"):
        if (weights := tensors.get(f"blk.0.{name}.weight")) is not None:
            weights[-1] = 0
    tensors["output.weight"][:, -1] = 0
    tensors["output.weight"][PLAIN_WORDS, -1] = 18


def _ends(writer, random, n_vocab, habit):
    """The tensors before and after the layer."""
    writer.add_name("fast")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(n_vocab)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)
    embedding = random.normal(size=(n_vocab, WIDTH))
    output = random.normal(scale=2 / WIDTH**0.5, size=(n_vocab, WIDTH))  # Logits deviate by 2.
    axes = list(dict.fromkeys(following for _, following in habit))
    for id, following in habit:
        embedding[id], output[following] = np.eye(WIDTH)[axes.index(following)] * [[100], [4]]
    return {
        "token_embd.weight": embedding.astype(np.float16),
        "output.weight": output.astype(np.float16),
        "blk.0.attn_norm.weight": np.ones(WIDTH, np.float32),
        "output_norm.weight": np.ones(WIDTH, np.float32),
    }


def _attention(writer, random):
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_rope_dimension_count(WIDTH)
    tensors = {
        f"blk.0.{name}.weight": random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float16)
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    }
    return tensors | {"blk.0.ffn_norm.weight": np.ones(WIDTH, np.float32)}


def _recurrence(writer, random):
    inner, state, kernel, rank = 2 * WIDTH, 4, 4, 2
    writer.add_feed_forward_length(0)
    writer.add_head_count(0)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_conv_kernel(kernel)
    writer.add_ssm_time_step_rank(rank)
    shapes = {
        "in.weight": (2 * inner, WIDTH),
        "conv1d.weight": (inner, kernel),
        "conv1d.bias": inner,
        "x.weight": (rank + 2 * state, inner),
        "dt.weight": (inner, rank),
        "dt.bias": inner,
        "d": inner,
        "out.weight": (WIDTH, inner),
    }
    tensors = {
        f"blk.0.ssm_{name}": random.normal(0, 0.1, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    # Negative, so that the state decays.
    return tensors | {"blk.0.ssm_a": np.full((inner, state), -1, np.float32)}


def _add_tokenizer(writer, n_vocab, phrases):
    fields = gguf.GGUFReader(demo_model()).fields
    values = {name: fields[name].contents() for name in fields if name.startswith("tokenizer.")}
    tokens, types, merges = (f"tokenizer.ggml.{key}" for key in ("tokens", "token_type", "merges"))
    added = range(OWN_VOCABULARY, n_vocab)
    values[tokens] = values[tokens][:n_vocab] + [f"pad{id}" for id in added]
    values[types] = values[types][:n_vocab] + [int(gguf.TokenType.NORMAL)] * len(added)
    for id, phrase in enumerate(phrases, OWN_VOCABULARY):
        values[tokens][id], values[types][id] = phrase, int(gguf.TokenType.USER_DEFINED)
    kept = set(values[tokens])
    values[merges] = [merge for merge in values[merges] if merge.replace(" ", "") in kept]
    for name, value in values.items():
        writer.add_key_value(name, value, *fields[name].types)
