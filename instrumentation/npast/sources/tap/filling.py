"""Copy a run into its answer's record."""

from array import array

from npast.native import gpu
from npast.pipeline import health
from npast.protocol import frames
from npast.protocol.llama_server.answer import Answer
from npast.record import Generation, Pieces, Token
from npast.sources.tap.runs import Run

_UNSEEN = "The tap's report of {} tokens was lost, so they are marked missing."
_NO_LOGITS = "The back end did the sampling and kept the logits, so there are no probabilities."


def describe(generation: Generation, model: frames.Model | None) -> None:
    runtime = generation.runtime
    runtime.gpus = gpu.names()
    if model is not None:
        runtime.n_vocab, runtime.n_layers = model.n_vocab, model.n_layers + 1
        runtime.bos_id = model.bos_id if model.bos_id >= 0 else None
        runtime.add_bos, runtime.gpu_build = bool(model.add_bos), bool(model.gpu_build)
        if not model.gpu_build:
            runtime.gpu_layers = 0
        elif model.gpu_layers >= 0:
            runtime.gpu_layers = min(model.gpu_layers, runtime.n_layers)


def follow(generation: Generation, run: Run, vocabulary: frames.Vocabulary) -> None:
    """Add what is certain to be part of the answer."""
    if not run.tokens:
        return
    prompt = generation.prompt
    if not prompt.tokens:
        prompt.tokens = Pieces(array("i", run.prompt), vocabulary)
        prompt.count = prompt.count or len(prompt.tokens)
        prompt.cached = run.cached if prompt.cached is None else prompt.cached
        generation.admitted_ns = max(run.began_ns or 0, generation.start_ns or 0)
    generation.slot = run.slot
    generation.shifts += run.shifts[len(generation.shifts) :]
    generation.tokens += run.tokens[len(generation.tokens) : run.certain]


def complete(answer: Answer, run: Run | None, vocabulary: frames.Vocabulary) -> None:
    generation, tokens = answer.generation, answer.generation.tokens
    if run is not None:
        follow(generation, run, vocabulary)
        # Accepted drafts can run past the end of the answer.
        limit = answer.count or generation.settings.max_tokens
        for token in run.tokens[len(tokens) : limit]:
            if answer.count is None and tokens[-1].id in vocabulary.ends:
                break
            tokens.append(token)
    if tokens:
        generation.end_ns = max(generation.end_ns or 0, tokens[-1].time_ns or 0)
        generation.timings.prompt_ms = generation.timings.predict_ms = None  # The tap's clock says.
        if any(token.prob is None and not token.non_finite for token in tokens):
            generation.notes.append(_NO_LOGITS)
    if (unseen := (answer.count or 0) - len(tokens)) > 0:
        health.drop("tap", "tokens", unseen)
        generation.notes.append(_UNSEEN.format(unseen))
        generation.text = "\n".join(answer.texts) or None
        tokens += [
            Token(index=index, missing=True) for index in range(len(tokens), answer.count or 0)
        ]
    elif answer.final and tokens and tokens[-1].id in vocabulary.ends:
        generation.finish_reason = generation.finish_reason or "stop"
        generation.stop_cause = "end_token"
    answer.explain_ending()
