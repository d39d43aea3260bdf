"""Copy what the tap saw into an answer's record."""

from array import array

from msgspec.structs import replace

from npast.native.placement import Placement, placed
from npast.pipeline import health
from npast.protocol import frames
from npast.protocol.llama_server.long_prompts import START_ONLY, kept_tokens
from npast.record import Generation, Pieces, TimeSpent, Token
from npast.sources.tap.accounts import Account
from npast.sources.tap.claims import Claim
from npast.sources.tap.tasks import EngineTask
from npast.sources.tap.twins import common_task

_UNSEEN = "The tap has no report of {} of its tokens, so they are marked missing."
_NO_LOGITS = "The back end did the sampling and kept the logits, so there are no probabilities."
_TWINS = (
    "It could not be told apart from an identical request that ran at the same time, so it keeps "
    "only what the two share."
)
_MEDIA = (
    "Its prompt holds images or audio. The prompt's tokens leave them out, n_past is left out, "
    "and the times of the phases are the server's."
)


def describe(generation: Generation, model: frames.ModelInfo | None) -> None:
    if model is None:
        generation.runtime = placed(generation.runtime, Placement())
        return
    runtime = replace(generation.runtime, n_vocab=model.n_vocab, n_layers=model.n_layers + 1)
    runtime.bos_id = model.bos_id if model.bos_id >= 0 else None
    runtime.add_bos = bool(model.add_bos)
    generation.runtime = placed(runtime, Placement(*model.placement), model.asked)


def follow(claim: Claim, vocabulary: frames.Vocabulary) -> None:
    """Add to a running answer's record what has become certain since the last call."""
    generation, prompt = claim.answer.generation, claim.answer.generation.prompt
    if claim.task and claim.task.tokens:
        _add_task(claim, claim.task, vocabulary)
        return
    ids = claim.task.prompt if claim.task else claim.prompt
    if ids and vocabulary.size and (claim.task or not prompt.tokens):
        _set_prompt(generation, ids, vocabulary)
    if claim.has_a_task and not generation.admitted_ns:
        _admit(claim, claim.task or claim.candidates[-1])
    if claim.prefill:
        _begin(claim, claim.prefill.batches)
        generation.slot, prompt.processed = claim.prefill.seq, claim.prefill.processed
        _add_account(claim, claim.prefill.account)


def complete(claim: Claim, vocabulary: frames.Vocabulary) -> None:
    answer, task = claim.answer, claim.task
    generation, tokens = answer.generation, answer.generation.tokens
    # If its client left before any of them began, it does not matter which was its own.
    left_ns = None if answer.begun else claim.request.ended_ns
    in_time = [one for one in claim.candidates if not left_ns or one.prompted_ns <= left_ns]
    among_twins = task is None and bool(in_time)
    if among_twins:
        generation.notes.append(_TWINS)
        task = common_task(claim.candidates) if claim.has_a_task else None
    if task and task.tokens:
        _add_task(claim, task, vocabulary)
        # Accepted drafts can go past the end of the answer.
        for token in task.tokens[
            len(tokens) : answer.count or generation.settings.max_tokens or None
        ]:
            if answer.count is None and _has_ended(generation, vocabulary):
                break
            tokens += _on_requests_clock([token], task, claim)
        if task.has_media:
            generation.notes.append(_MEDIA)
    if task and task.seed is not None:
        generation.settings.seed = task.seed
    if tokens and task and not among_twins:
        generation.end_ns = max(generation.end_ns or 0, tokens[-1].time_ns or 0)
        if task.batches and not task.has_media:  # The tap's times are exact, so they are used.
            generation.timings.prompt_ms = generation.timings.predict_ms = None
        if any(token.prob is None and not token.non_finite for token in tokens):
            generation.notes.append(_NO_LOGITS)

    if (unseen := (answer.count or 0) - len(tokens)) > 0:
        if not among_twins:
            health.drop("tap", "tokens", unseen)
            generation.notes.append(_UNSEEN.format(unseen))
        tokens += [Token(index=at, missing=True) for at in range(len(tokens), answer.count or 0)]
    elif answer.final and tokens and tokens[-1].id in vocabulary.ends:
        generation.finish_reason = generation.finish_reason or "stop"
        generation.stop_cause = "end_token"
    if unseen > 0 or (among_twins and answer.count is None):
        generation.text = "\n".join(answer.texts) or None
    if answer.begun:
        generation.prompt.processed = None
    if not (task and task.batches) or task.has_media:
        answer.infer_admission()
    answer.explain_ending()


def _has_ended(generation: Generation, vocabulary: frames.Vocabulary) -> bool:
    """Return whether the last token ends an answer that the server gave no count for."""
    tokens, stops = generation.tokens, [stop.encode() for stop in generation.settings.stop if stop]
    # A token has at least a byte. A special one has text for the server only if it is asked to.
    tail = tokens[-max(map(len, stops), default=1) :]
    shown = b"".join(token.data for token in tail)
    hidden = b"".join(token.data for token in tail if not token.special)
    return tokens[-1].id in vocabulary.ends or any(s in shown or s in hidden for s in stops)


def _add_task(claim: Claim, task: EngineTask, vocabulary: frames.Vocabulary) -> None:
    generation, tokens = claim.answer.generation, claim.answer.generation.tokens
    if not tokens:
        prompt, reported = generation.prompt, claim.answer.prompt_count
        _set_prompt(generation, task.prompt or claim.prompt or b"", vocabulary)
        prompt.processed = None
        _admit(claim, task)
        if task.has_media:
            prompt.count = reported
        else:
            _begin(claim, task.batches)
    if task.slot is not None:
        generation.slot = task.slot
    generation.shifts += task.shifts[len(generation.shifts) :]
    tokens += _on_requests_clock(task.tokens[len(tokens) : task.certain], task, claim)
    _add_account(claim, task.account)


def _add_account(claim: Claim, account: Account | None) -> None:
    generation, request = claim.answer.generation, claim.request
    if account is None:
        return
    account.copy_to(generation)
    loaded_ns = request.sent_ns + round((generation.timings.load_ms or 0) * 1e6)
    queue_ms = max(account.began_ns - max(request.queued_ns or 0, loaded_ns), 0) / 1e6
    generation.time_spent = replace(generation.time_spent or TimeSpent(), queue=queue_ms)


def _set_prompt(generation: Generation, ids: bytes, vocabulary: frames.Vocabulary) -> None:
    prompt, count = generation.prompt, len(ids) // 4
    kept = kept_tokens(generation.runtime.n_ctx) if generation.runtime.n_ctx else count
    prompt.tokens = Pieces(array("i", ids[: 4 * kept]), vocabulary)
    if count > kept:
        generation.notes.append(START_ONLY)
    elif count:
        prompt.count = count


def _admit(claim: Claim, task: EngineTask) -> None:
    """Assume the latest time at which the engine can have begun, until more is known."""
    generation = claim.answer.generation
    generation.admitted_ns = generation.admitted_ns or claim.request.epoch_ns + task.prompted_ns


def _begin(claim: Claim, batches: list[tuple[int, int]]) -> None:
    """Note when the prompt's first batch went in. Batches from before the request was sent were
    those of an earlier try, whose cache it took over."""
    generation, request = claim.answer.generation, claim.request
    if recent := [batch for batch in batches if batch[0] >= request.sent_ns]:
        generation.admitted_ns = request.epoch_ns + recent[0][0]
        if claim.answer.cached is None:
            generation.prompt.cached = recent[0][1]


def _on_requests_clock(tokens: list[Token], task: EngineTask, claim: Claim) -> list[Token]:
    """Move the tokens' times if the wall clock was set while the request waited."""
    if not (step_ns := claim.request.epoch_ns - task.epoch_ns):
        return tokens
    return [replace(token, time_ns=(token.time_ns or 0) + step_ns) for token in tokens]
