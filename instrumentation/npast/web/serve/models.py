"""Find the GGUF file that a command line names, downloading it if need be."""

import re
from pathlib import Path

from npast.demo.model import REPOSITORY, demo_model
from npast.errors import UserError, need_extra

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*?)(?::(.+)|/(.+\.gguf))?", re.IGNORECASE)
_SHARD = re.compile(r"-\d{5}(-of-\d{5}\.gguf)$")
# Projectors, importance matrices and drafts. "MTP" in capitals marks a whole model that has one.
_COMPANION = re.compile(r"(?i:mmproj|imatrix|(draft|dflash|dspark|eagle3)[-._])|mtp-")
_USUAL_QUANTISATION = "Q4_K_M"


def find_model(name: str) -> Path:
    """`name` is a file, `demo`, or `owner/repository` with `:QUANTISATION` or `/FILE.gguf`."""
    path = Path(name).expanduser()
    if not path.is_file():
        if name.lower() in ("demo", REPOSITORY.lower()):
            return demo_model()
        hub = _HUB_NAME.fullmatch(name)
        local = path.exists() or (path.suffix == ".gguf" and path.parent.exists())
        if not hub or local or hub[1].endswith(".gguf"):
            raise UserError(
                f"there is no model file at {name}. Give the path of a .gguf file, "
                "a Hugging Face name such as owner/repository:Q4_K_M, or `demo`."
            )
        path = _download(hub[1], hub[2] or hub[3])
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise UserError(f"{path} is not a GGUF file, which is all that llama.cpp loads")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    return path


def _download(repository: str, wanted: str | None) -> Path:
    need_extra("demo", "huggingface_hub")
    from huggingface_hub import hf_hub_download, list_repo_files

    try:
        # With the file's name there is no need to ask the hub, so a cached one works offline.
        exact = wanted and wanted.endswith(".gguf") and not _SHARD.search(wanted)
        files = [str(wanted)] if exact else _choose(repository, list_repo_files(repository), wanted)
        paths = [hf_hub_download(repository, file) for file in files]
    except UserError:
        raise
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(f"cannot get {repository} from Hugging Face: {reason}") from None
    return Path(paths[0])


def _choose(repository: str, files: list[str], wanted: str | None) -> list[str]:
    """The one model's file, or all its shards in order."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf"):
            models.setdefault(_SHARD.sub(".gguf", file), []).append(file)
    if not models:
        raise UserError(f"{repository} has no GGUF file. Look for a repository ending in -GGUF.")
    tag = re.escape(_SHARD.sub(".gguf", wanted or _USUAL_QUANTISATION).removesuffix(".gguf"))
    proper = [name for name in models if not _COMPANION.search(Path(name).name)]
    # A companion is taken only by its whole name.
    fitting = [name for name in models if re.fullmatch(rf"{tag}\.gguf", name)] or [
        name for name in proper if re.search(rf"(^|[-._/]){tag}\.gguf$", name, re.I)
    ]
    if not wanted and len(proper) == 1:
        fitting = proper
    if len(fitting) != 1:
        raise UserError(
            f"name one model of {repository}, as {repository}:NAME: {', '.join(proper or models)}"
        )
    return models[fitting[0]]
