"""Images in a prompt, on the real llama-server with a projector of random weights."""

import base64

import gguf
import numpy as np
import pytest

from tests.support.fast_model import WIDTH, fast_model
from tests.support.processes import npast
from tests.web.proxy.requests import CHAT

SIDE, PATCH = 32, 2
PIXELS = base64.b64encode(b"P6 4 4 255\n" + bytes(range(48))).decode()
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/ppm;base64,{PIXELS}"}}
WORDS = {"type": "text", "text": "What is this?"}
BODY = {"max_tokens": 6, "seed": 1}


def write_projector(path):
    """One layer in Gemma 3's form, which makes 16 positions of an image."""
    writer, random = gguf.GGUFWriter(path, "clip"), np.random.default_rng(1)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("gemma3")
    writer.add_vision_image_size(SIDE)
    writer.add_vision_patch_size(PATCH)
    writer.add_vision_embedding_length(WIDTH)
    writer.add_vision_feed_forward_length(WIDTH)
    writer.add_vision_projection_dim(WIDTH)
    writer.add_vision_block_count(1)
    writer.add_vision_head_count(1)
    writer.add_vision_attention_layernorm_eps(1e-5)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    matrices = "attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down"
    shapes = {f"v.blk.0.{name}": (WIDTH, WIDTH) for name in matrices} | {
        "v.patch_embd": (WIDTH, 3, PATCH, PATCH),
        "v.position_embd": ((SIDE // PATCH) ** 2, WIDTH),
        "v.blk.0.ln1": WIDTH,
        "v.blk.0.ln2": WIDTH,
        "mm.soft_emb_norm": WIDTH,
        "mm.input_projection": (WIDTH, WIDTH),
    }
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.1, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module", params=["run", "proxy"])
def server(request, tmp_path_factory):
    write_projector(projector := tmp_path_factory.mktemp("images") / "mmproj.gguf")
    start = request.getfixturevalue(request.param)
    with start("--mmproj", projector, "-np", 1, model=fast_model()) as server:
        yield server


def ask(server, *messages):
    response = server.call(CHAT, BODY | {"messages": messages})
    assert response.status == 200, response.text
    record, timings = server.record(response), response.json["timings"]
    said = response.json["choices"][0]["message"]
    assert "".join(token.text for token in record.tokens) == said["content"]
    assert record.prompt.count == response.json["usage"]["prompt_tokens"]
    assert record.prompt.cached == timings["cache_n"]
    assert [finding.code for finding in record.findings] == ["length_cutoff"]
    return record, said, timings


@pytest.mark.parametrize("parts", [[IMAGE, WORDS], [WORDS, IMAGE], [IMAGE, WORDS, IMAGE]])
def test_positions_and_times_are_right_or_left_out_with_a_note(server, parts):
    messages = [{"role": "user", "content": parts}]
    for turn in (1, 2):  # The second finds the images in the cache.
        record, said, timings = ask(server, *messages)
        positions = [token.n_past for token in record.tokens]
        if record.capture == "engine":
            assert positions == [None] * 6
        else:
            assert not record.prompt.tokens
            assert positions == [record.prompt.count + index for index in range(6)]
        assert "images" in record.notes[0]
        assert (record.turn, record.timings.prompt_ms) == (turn, timings["prompt_ms"])
        messages += [said, {"role": "user", "content": "Go on."}]
    refused = npast("replay", record.id, "--url", server.url, "--db", server.db)
    assert refused.returncode
    assert ("images" if record.capture == "engine" else "no token ids") in refused.stderr


def test_an_image_on_anthropics_route_is_noted(server):
    source = {"type": "base64", "media_type": "image/ppm", "data": PIXELS}
    messages = [{"role": "user", "content": [{"type": "image", "source": source}, WORDS]}]
    response = server.call("/v1/messages", {"messages": messages, "max_tokens": 1, "top_k": 1})
    assert "images" in server.record(response).notes[0]


def test_text_after_an_image_has_its_positions_again(server):
    ask(server, {"role": "user", "content": [IMAGE]})
    record, *_ = ask(server, {"role": "user", "content": "Only words."})
    assert (record.tokens[0].n_past, record.notes) == (len(record.prompt.tokens), [])
