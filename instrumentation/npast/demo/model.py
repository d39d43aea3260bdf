"""Get the demo model: download its publisher's weights, and convert them to GGUF once."""

import os
from pathlib import Path

import platformdirs
from rich.console import Console

from npast.errors import UserError, need_extra

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def demo_model() -> Path:
    """Return the path of the GGUF file, which is made on first use."""
    cache = os.environ.get("NPAST_CACHE") or platformdirs.user_cache_path("npast")
    target = Path(cache) / "SmolLM2-135M-Instruct-Q8_0.gguf"
    if target.exists():
        return target
    need_extra("demo", "gguf", "huggingface_hub", "ml_dtypes", "safetensors")
    from huggingface_hub import snapshot_download

    from npast.demo.convert import FILES, convert

    console = Console(stderr=True)
    console.print(f"Downloading {REPOSITORY} (270 MB)", highlight=False)
    # Another process may be converting too, and an interrupted file must not pass for a model.
    partial = target.with_suffix(f".{os.getpid()}.partial")
    try:
        source = Path(snapshot_download(REPOSITORY, allow_patterns=FILES))
        target.parent.mkdir(parents=True, exist_ok=True)
        convert(source, partial, REPOSITORY.partition("/")[2], console)
        partial.replace(target)
    except OSError as error:
        raise UserError(f"cannot get the demo model {REPOSITORY}: {error}") from None
    finally:
        if partial.exists():
            partial.unlink()
    return target
