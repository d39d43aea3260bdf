"""The demo model, and copies of it with the vocabularies of larger models."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy as np
from llama_cpp import Llama

from benchmarks.chats import PROMPT
from npast.demo.model import demo_model
from npast.pipeline.recorder import Recorder
from npast.sources.python import patches
from tests.support.fast_model import OWN_VOCABULARY
from tests.support.processes import TOOLS

CORES = len(os.sched_getaffinity(0))
THREADS = max(CORES // 2, 1)  # As llama-cpp-python chooses.


def with_vocabulary(size: int) -> Path:
    """The added tokens repeat the embeddings of rare ones, so logits keep a real spread."""
    if size == OWN_VOCABULARY:
        return demo_model()
    if (target := TOOLS / f"vocabulary-{size}.gguf").exists():
        return target
    TOOLS.mkdir(parents=True, exist_ok=True)
    added = range(OWN_VOCABULARY, size)
    more = {
        "llama.vocab_size": len(added),
        "tokenizer.ggml.tokens": [f"pad{id}" for id in added],
        "tokenizer.ggml.token_type": [int(gguf.TokenType.NORMAL)] * len(added),
    }
    reader = gguf.GGUFReader(demo_model())
    writer = gguf.GGUFWriter(target.with_suffix(".partial"), "llama")
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            value = field.contents() + more[name] if name in more else field.contents()
            writer.add_key_value(name, value, *field.types)
    for tensor in reader.tensors:
        data = tensor.data
        if tensor.name == "token_embd.weight":
            data = np.concatenate([data, np.resize(data[-20_000:], (len(added), data.shape[1]))])
        writer.add_tensor(tensor.name, data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target.with_suffix(".partial").rename(target)


def load(path: Path, threads: int = THREADS, **settings: object) -> Llama:
    return Llama(str(path), n_threads=threads, n_threads_batch=threads, verbose=False, **settings)


def complete(llama: Llama, tokens: int, **settings: object) -> None:
    """The same seeded answer every time, and of exactly this length."""
    ends = {0: -100.0, 2: -100.0}
    llama.reset()
    answer = llama(PROMPT, max_tokens=tokens, seed=1, logit_bias=ends, **settings)
    assert answer["usage"]["completion_tokens"] == tokens


@contextmanager
def traced(recorder: Recorder) -> Iterator[None]:
    patches.patch(recorder)
    try:
        yield
    finally:
        patches.unpatch()
