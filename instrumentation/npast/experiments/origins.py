"""What a stored generation gives an experiment, and what it cannot."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from npast.analysis.compare import whole_context_windows
from npast.errors import UserError
from npast.protocol.json_access import Json, decode
from npast.record import Generation, Settings

# These only record that something was there, or are not sampler settings.
_NOT_SENT = {
    *("choices", "stream", "tools", "tool_choice", "max_tokens"),
    *("grammar", "grammar_digest", "logit_bias", "logit_bias_digest"),
}
# A record may lack these, but a user can give them again.
GRAMMARS = {"grammar", "json_schema"}
_GIVEN_AGAIN = {*GRAMMARS, "logit_bias"}
SETTABLE = sorted({*Settings.__struct_fields__} - _NOT_SENT | {"max_tokens", *_GIVEN_AGAIN})


def prompt_ids(origin: Generation) -> list[int]:
    prompt = origin.prompt
    if origin.redacted:
        raise UserError(f"{origin.id} was recorded with content off, so its prompt is not known")
    if origin.outcome == "running":
        raise UserError(f"{origin.id} is still running")
    ids = [piece.id for piece in prompt.tokens if piece.id is not None]
    if not ids or len(ids) < len(prompt.tokens):
        raise UserError(f"{origin.id} has no token ids for its prompt; `npast run` records them")
    if len(ids) != prompt.count:
        raise UserError(
            f"the {len(ids):,} ids that {origin.id} has are not all of its prompt: that held "
            "images or audio, or was too long to keep"
        )
    return ids


def answer_ids(origin: Generation, count: int) -> list[int]:
    """List the ids of its first `count` tokens, up to one that the source did not reveal."""
    ids = []
    for at, token in enumerate(origin.tokens[:count]):
        if token.id is None or token.index != at:
            break
        ids.append(token.id)
    return ids


def sampling(origin: Generation) -> Json:
    """Give its settings as `/completion` takes them."""
    settings = origin.settings
    body: dict[str, Any] = {
        name: value
        for name, value in asdict(settings).items()
        if name not in _NOT_SENT and value is not None and (value != () or name == "samplers")
    }
    if settings.lora:
        pairs = (adapter.split(":") for adapter in settings.lora)
        body["lora"] = [{"id": int(id), "scale": float(scale)} for id, scale in pairs]
    return body | dict.fromkeys(whole_context_windows(origin), -1)


def constraints(origin: Generation) -> Json:
    """Give its grammar, schema and bias as `/completion` takes them."""
    stored = {name: text for name, text in origin.constraints.items() if name in _GIVEN_AGAIN}
    # A grammar of token ids can abort the server.
    if "<[" in stored.get("grammar", ""):
        del stored["grammar"]
    return {name: text if name == "grammar" else decode(text) for name, text in stored.items()}


def caveats(origin: Generation, sent: Json) -> Iterator[str]:
    """Yield a sentence for each way in which a replay that was `sent` is not the same request."""
    settings = origin.settings
    if not sent.keys() & GRAMMARS:
        if settings.tools:
            yield "The request had tools. The grammar that they bring is not applied."
        elif settings.grammar:
            is_stored = constraints(origin).keys() & GRAMMARS
            why = "does not allow that start" if is_stored else "is not recorded"
            yield f"Its grammar {why}, so none applies. Give it with --set grammar=…"
    if settings.logit_bias and "logit_bias" not in sent:
        # llama-server reports `ignore_eos` as a bias too.
        had = "Any logit bias besides ignore_eos" if settings.ignore_eos else "Its logit bias"
        yield f"{had} is not recorded, so it does not apply. Give it with --set logit_bias=…"
    if settings.temperature is None:
        yield "Its sampling settings were not recorded, so the server's defaults apply."
    elif settings.temperature > 0 and settings.seed is None and "seed" not in sent:
        yield "Its seed was not recorded, so the replay draws its own."
