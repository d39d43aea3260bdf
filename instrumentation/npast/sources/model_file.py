"""Which model a GGUF file holds, from a few short reads."""

import hashlib
import mmap
import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from npast.record import Runtime

# llama.h's llama_ftype, by number.
_QUANTISATIONS = dict(
    enumerate(
        "F32 F16 Q4_0 Q4_1 - - - Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M Q5_K_S "  # noqa: SIM905
        "Q5_K_M Q6_K IQ2_XXS IQ2_XS Q2_K_S IQ3_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ3_M IQ2_S IQ2_M "
        "IQ4_XS IQ1_M BF16 - - - TQ1_0 TQ2_0 MXFP4_MOE NVFP4 Q1_0 Q2_0 F8_E4M3".split()
    )
)
# The key as the file has it: its length, its name, and the type of its value.
_FILE_TYPE = struct.pack("<Q17sI", 17, b"general.file_type", 4)
_TOKENS = struct.pack("<Q21sII", 21, b"tokenizer.ggml.tokens", 9, 8)  # An array of strings.
_VOCABULARY_BYTES = 2**16
_BLOCK, _HEADER_BLOCKS = 2**18, 128
_SAMPLE, _SAMPLES = 4096, 32


def identified(runtime: Runtime, path: Path) -> Runtime:
    """A copy of `runtime` with what the file says, if it is a GGUF file that can be read."""
    try:
        if not path.is_file():
            return runtime
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                return runtime
            quantisation, size = _quantisation(file), path.stat().st_size
            return replace(runtime, quantisation=quantisation, fingerprint=_fingerprint(file, size))
    except (OSError, ValueError):
        return runtime


def cache_type(keys: str, values: str) -> str:
    return keys if keys == values else f"{keys}/{values}"


def _quantisation(file: BinaryIO) -> str | None:
    """Searched for, since it can follow the vocabulary, which is slow to parse."""
    for block in range(_HEADER_BLOCKS):
        file.seek(block * _BLOCK)
        value = file.read(_BLOCK + len(_FILE_TYPE) + 4).partition(_FILE_TYPE)[2][:4]
        if len(value) == 4:
            number = int.from_bytes(value, "little")
            return _QUANTISATIONS.get(number, "-").replace("-", f"type {number}")
    return None


def _fingerprint(file: BinaryIO, size: int) -> str:
    digest = hashlib.sha256(str(size).encode())
    for sample in range(_SAMPLES + 1):
        file.seek(max(size - _SAMPLE, 0) * sample // _SAMPLES)
        digest.update(file.read(_SAMPLE))
    return digest.hexdigest()[:12]


def vocabulary_digest(path: Path) -> bytes | None:
    """Digest the first tokens of the vocabulary. Padding at its end may differ between files."""
    with (
        suppress(OSError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        if (at := data.find(_TOKENS, 0, _BLOCK * _HEADER_BLOCKS)) >= 0:
            first = at + len(_TOKENS) + 8  # Past their count.
            return hashlib.sha256(data[first : first + _VOCABULARY_BYTES]).digest()
    return None
