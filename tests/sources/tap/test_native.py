"""The tap under ASan and UBSan: before a made-up engine that misbehaves, and in the real one."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from npast import native
from npast.pipeline import health
from npast.protocol import frames
from npast.sources.tap.ring import Ring, tap_environment
from npast.sources.tap.tasks import TaskTracker
from tests.support.llama_server import llama_server
from tests.support.processes import missing
from tests.support.servers import call

SANITISE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g", "-O1"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, engine = tmp_path_factory.mktemp("tap"), Path(__file__).with_name("engine.c")
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(runtime).is_absolute():
        missing("the C compiler has no AddressSanitizer")
    tap = Path(native.__file__).with_name("tap.c")
    for arguments in (
        ["-shared", "-fPIC", "-fopenmp-simd", "-Wall", "-Wextra", "-Werror", tap, "-o", "tap.so"],
        ["-shared", "-fPIC", "-DLIBRARY", engine, "-o", "libllama.so"],
        [engine, "-L.", "-lllama", f"-Wl,-rpath,{folder}", "-o", "engine"],
    ):
        subprocess.run(["cc", *SANITISE, *arguments, "-lm", "-pthread"], cwd=folder, check=True)

    def environment(ring):
        own = tap_environment([ring], 5, folder / "tap.so")
        return own | {
            "LD_PRELOAD": f"{runtime} {own['LD_PRELOAD']}",
            "ASAN_OPTIONS": "detect_leaks=0",
        }

    return folder / "engine", environment


@contextmanager
def requests_to(built, ring):
    program, environment = built
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([program, "-"], env=os.environ | environment(ring), **pipes) as engine:

        def generate(count):
            print(count, file=engine.stdin, flush=True)
            assert engine.stdout.readline() == "done\n"

        yield generate
    assert engine.returncode == 0


def tasks_in(data, tasks):
    return [task for frame in frames.read_frames(data) if (task := tasks.add(frame))]


def test_frames_arrive_whole_as_the_ring_wraps(built):
    ring, tasks = Ring.create(20_011), TaskTracker()
    with requests_to(built, ring) as generate:
        for _ in range(20):
            generate(50)
            [task] = tasks_in(ring.take(), tasks)
            *tokens, broken = task.tokens
            assert [(t.id, t.n_past, t.rank) for t in tokens] == [
                (i, 3 + i, 1 + i) for i in range(50)
            ]
            assert (tokens[1].text, tokens[1].prob) == ("t1", pytest.approx(0.23254, abs=1e-5))
            assert (broken.non_finite, broken.prob) == (True, None)
    assert health.dropped() == {}


def test_with_nobody_reading_it_drops_and_counts_and_the_engine_goes_on(built):
    ring, tasks = Ring.create(20_011), TaskTracker()
    with requests_to(built, ring) as generate:
        generate(20_000)
        generate(10)
        [cut] = tasks_in(ring.take(), tasks)
        generate(10)
        [whole] = tasks_in(ring.take(), tasks)
    assert health.dropped()["tap", "frames"] > 19_000
    assert [token.id for token in cut.tokens] == list(range(len(cut.tokens)))
    assert (cut.superseded, len(whole.tokens)) == (True, 11)


@pytest.mark.parametrize("capacity", [8, 5000, 10_000_000])
def test_nonsense_from_two_threads_does_no_harm(built, capacity):
    (program, environment), ring = built, Ring.create(capacity)
    subprocess.run([program], env=os.environ | environment(ring), check=True)
    assert ring.owner
    tasks_in(ring.take(), TaskTracker())


def test_the_real_server_tasks_clean(built, model_path):
    ring = Ring.create()
    body = {
        "prompt": "1, 2, 3," * 30,
        "n_predict": 40,
        "grammar": "root ::= [0-9, ]{200}",
        "return_tokens": True,
    }
    arguments = "-c", 256, "-np", 1, "--context-shift"
    with llama_server(model_path, *arguments, env=built[1](ring)) as server:
        reply = call(f"{server.url}/completion", body).json
    [task] = tasks_in(ring.take(), TaskTracker())
    assert ([token.id for token in task.tokens], len(task.shifts)) == (reply["tokens"], 1)
    assert (server.returncode, "Sanitizer" in server.output) == (0, False)


@pytest.mark.parametrize("caller", ["libclient.so", "libllama-renamed.so"])
def test_a_program_that_opens_libllama_privately_tasks_as_it_would_without_the_tap(
    tmp_path, caller
):
    """As node-llama-cpp does. Calls within such a library still reach the tap's wrappers."""
    engine, client = Path(__file__).with_name("engine.c"), tmp_path / "client.c"
    client.write_text(
        "int llama_batch_ext_add_token(void *, int, int);"
        "int add(int id) { return llama_batch_ext_add_token(0, 0, id); }"
    )
    shared = "cc", "-O2", "-shared", "-fPIC"
    for arguments in (
        ["-DLIBRARY", engine, client, "-o", "libllama-renamed.so"],
        [client, "-L.", "-lllama-renamed", f"-Wl,-rpath,{tmp_path}", "-o", "libclient.so"],
    ):
        subprocess.run([*shared, *arguments], cwd=tmp_path, check=True)
    program = f"import ctypes; print(ctypes.CDLL({str(tmp_path / caller)!r}).add(42))"
    ring = Ring.create()
    environment = os.environ | tap_environment([ring], 5)
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert (done.returncode, done.stdout, bool(ring.owner)) == (0, b"42\n", False)


def test_the_real_engine_opened_privately_gives_the_same_answer(model_path):
    program = (
        "import ctypes, sys; ctypes.RTLD_GLOBAL = ctypes.RTLD_LOCAL; from llama_cpp import Llama;"
        "llama = Llama(sys.argv[1], n_threads=1, n_threads_batch=1, verbose=False);"
        "print(llama('1, 2, 3,', max_tokens=3, temperature=0)['choices'][0]['text'])"
    )
    environment = os.environ | tap_environment([Ring.create()], 5)
    command = [sys.executable, "-c", program, model_path]
    assert subprocess.check_output(command, env=environment) == b" 4,\n"
