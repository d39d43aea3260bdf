"""A model as quick as a large one on a GPU: one narrow layer of random weights.

It has the demo model's tokenizer and chat template, and talks nonsense. Give llama-server `-fa on`,
or the attention over a long prompt takes gigabytes.
"""

import os

import gguf
import numpy as np

from npast.demo.model import demo_model
from tests.support.processes import TOOLS

OWN_VOCABULARY = 49_152
CONTEXT = 262_144
WIDTH = 32
# A `logit_bias`. Without it the model samples bytes that are not UTF-8, and llama-server fails.
PLAIN_WORDS = dict.fromkeys(range(1000, 1040), 40.0)


def fast_model(n_vocab=None):
    """The path of the GGUF file, which is made on first use. `n_vocab` pads the vocabulary."""
    n_vocab = n_vocab or OWN_VOCABULARY
    target = TOOLS / f"fast-{n_vocab}.gguf"
    if not target.exists():
        TOOLS.mkdir(parents=True, exist_ok=True)
        # Another process may be writing too, and an interrupted file must not pass for a model.
        partial = target.with_suffix(f".{os.getpid()}.partial")
        writer = gguf.GGUFWriter(partial, "llama")
        _add_architecture(writer, n_vocab)
        _add_tokenizer(writer, n_vocab)
        _add_weights(writer, n_vocab)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        partial.replace(target)
    return target


def _add_architecture(writer, n_vocab):
    writer.add_name("fast")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(n_vocab)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(1)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(WIDTH)


def _add_tokenizer(writer, n_vocab):
    added = range(OWN_VOCABULARY, n_vocab)
    padding = {
        "tokenizer.ggml.tokens": [f"pad{id}" for id in added],
        "tokenizer.ggml.token_type": [int(gguf.TokenType.NORMAL)] * len(added),
    }
    for name, field in gguf.GGUFReader(demo_model()).fields.items():
        if name.startswith("tokenizer."):
            value = field.contents() + padding[name] if name in padding else field.contents()
            writer.add_key_value(name, value, *field.types)


def _add_weights(writer, n_vocab):
    random = np.random.default_rng(1)

    def add(name, rows, gain=1):
        weights = random.normal(scale=gain / WIDTH**0.5, size=(rows, WIDTH))
        writer.add_tensor(f"{name}.weight", weights.astype(np.float16))

    add("token_embd", n_vocab, gain=WIDTH**0.5)
    add("output", n_vocab, gain=2)  # The standard deviation of the logits.
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        add(f"blk.0.{name}", WIDTH)
    for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
