"""`npast run` around the programs that talk to a terminal."""

import os
import signal
import subprocess

import pytest

from npast.record import spell
from npast.store import Store
from tests.support import programs
from tests.support.fast_model import fast_model
from tests.support.processes import NPAST, eventually, missing, npast

FORCED = "--grammar", 'root ::= "Hi there"', "--temp", 0


def command(name, *arguments):
    if not (program := programs.llama_server().with_name(name)).exists():
        missing(f"there is no {program}")
    return list(map(str, [program, "-m", fast_model(), "-t", 1, "-c", 512, *arguments]))


@pytest.mark.parametrize(
    ("name", "typed"), [("llama-completion", "one\ntwo\n"), ("llama-cli", "one\ntwo\n/exit\n")]
)
def test_each_turn_is_a_generation_with_its_whole_context(db, name, typed):
    line = command(name, *FORCED, "--simple-io", "-b", 32, "-sys", "Be brief. " * 20)
    done = npast("run", "--db", db, "--", *line, input=typed, timeout=120)
    first, second = sorted(Store(db).generations(), key=lambda record: record.start_ns)
    assert (done.returncode, "Hi there" in done.stdout) == (0, True)
    assert first.id[:8] not in done.stdout + done.stderr
    for record in (first, second):
        assert (record.engine, record.model) == ("llama-cli", fast_model().stem)
        assert (record.outcome, record.stop_cause, record.notes) == ("ok", "end_token", [])
        assert record.tokens[0].n_past == record.prompt.count == len(record.prompt.tokens)
        assert (record.runtime.n_ctx, record.settings.temperature) == (512, 0)
    assert (spell(first.tokens[:-1]), first.tokens[-1].special) == ("Hi there", True)
    assert second.prompt_text.startswith(first.prompt_text + "Hi there")
    assert "two" in second.prompt_text
    assert second.prompt.cached >= first.prompt.count


def test_a_limit_and_a_shift_are_seen(db):
    words = "--grammar", 'root ::= "a "{900}', "-no-cnv", "-p", "x", "--context-shift"
    npast("run", "--db", db, "--", *command("llama-completion", *words, "-c", 256, "-n", 300))
    [record] = Store(db).generations()
    assert (len(record.tokens), record.stop_cause, len(record.shifts)) == (300, "max_tokens", 1)


def test_ctrl_c_reaches_the_program_and_its_exit_code_comes_back(model_path, db):
    # A slow model, since the program's handler hangs if the signal comes while it prints a token.
    endless = "-m", model_path, "-no-cnv", "-p", "x", "--ignore-eos", "--context-shift"
    line = [*NPAST, "run", "--db", db, "--", *command("llama-completion", *endless)]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(line, start_new_session=True, **quiet) as process:
        try:
            eventually(lambda: db.exists() and Store(db).count())
        finally:
            os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
    [record] = Store(db).generations()
    assert (process.returncode, record.outcome, record.missing) == (130, "interrupted", 0)


def test_a_program_without_libllama_runs_and_one_line_says_that_nothing_was_traced():
    done = npast("run", "--terminal", "--", "sh", "-c", "cat; exit 7", input="typed")
    assert (done.returncode, done.stdout, "nothing was traced" in done.stderr) == (7, "typed", True)
