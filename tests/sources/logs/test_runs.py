"""Runs, and why they failed or were slow, from logs in the forms that each program writes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npast.record import to_json
from tests.sources.logs.reading import FIXTURES, codes, read, records, runs
from tests.support.processes import npast

LOAD = "srv    load_model: loading model '/m/elm-8b.gguf'\n"
READY = "srv          main: model loaded\n"
UP = LOAD + READY
ON_GPU = (
    "llama_model_load_from_file_impl: using device CUDA0 (Card) (0000:01:00.0) - 12000 MiB free\n"
    "load_tensors: offloaded 33/33 layers to GPU\n"
    "load_tensors:        CUDA0 model buffer size =  5000.00 MiB\n"
    "llama_context: n_ctx         = 65536\n"
)
MALLOC = "ggml_backend_cuda_buffer_type_alloc_buffer: allocating {} MiB on device 0: cudaMalloc failed: out of memory\n"  # noqa: E501
NO_CACHE = "llama_init_from_model: failed to initialize the context: failed to allocate buffer for kv cache\n"  # noqa: E501
EXITING = "srv    operator(): operator(): cleaning up before exit...\nmain: exiting due to model loading error\n"  # noqa: E501
STOP = "srv    operator(): operator(): cleaning up before exit...\n"
ASSERTION = "/b/ggml/src/ggml-cpu/ops.cpp:4417: GGML_ASSERT(i01 >= 0 && i01 < ne01) failed\n"
SYSTEMD = "Jun 01 10:00:09 box systemd[1]: {}\n"


def launch(task, slot=0, at=""):
    return f"{at}slot launch_slot_: id  {slot} | task {task} | processing task\n"


def timed(task, slot=0, prompt_ms=100, ms=400, tokens=21):
    head = f"slot print_timing: id  {slot} | task {task} | "
    return (
        f"{head}prompt eval time = {prompt_ms}.00 ms / 50 tokens\n"
        f"{head}       eval time = {ms}.00 ms / {tokens} tokens\n"
        f"slot      release: id  {slot} | task {task} | stop processing: n_tokens = 70, truncated = 0\n"  # noqa: E501
    )


ANSWERED = launch(0) + timed(0)


def ollama(message, minute=0, level="INFO"):
    return f"time=2026-02-01T10:{minute:02}:00.000Z level={level} source=a.go:1 msg={message}\n"


def gin(status=200, minute=0):
    return f'[GIN] 2026/02/01 - 10:{minute:02}:30 | {status} | 9.5s | ::1 | POST "/api/chat"\n'


def starts(blob="a", minute=0, flags="", port=4000):
    command = f"/bin/ollama runner --model /b/sha256-{blob * 64}{flags} --port {port}"
    return ollama(f'"starting runner" cmd="{command}"', minute)


def serves(blob="a", minute=0, flags="", loaded=1, port=4000):
    return (
        starts(blob, minute, flags, port)
        + ollama(f'"loaded runners" count={loaded}', minute)
        + ollama('"llama runner started in 6.00 seconds"', minute)
        + gin(200, minute)
    )


def load_error(error):
    return ollama(f'"error loading llama server" error="{error}"', level="ERROR") + gin(500)


def spawned(name, port, minute=0):
    at = f"{minute}.00.000.000 I "
    return (
        f"{at}srv          load: spawning server instance with name={name} on port {port}\n"
        f"{at}srv          load: spawning server instance with args:\n"
        + "".join(f"{at}srv          load:   {word}\n" for word in ("ls", "--api-key", "hunter2"))
        + f"[{port}] 0.00.100.000 I {LOAD}[{port}] 0.04.100.000 I {READY}"
        + f"{at}srv  proxy_reques: proxying request to model {name} on port {port}\n"
    )


def unloaded(name, status=0):
    stopping = f"srv        unload: stopping model instance name={name}\n" * (status == 0)
    return f"{stopping}srv    operator(): instance name={name} exited with status {status}\n"


def found(text, code="engine_failed"):
    return [f for run in runs(text) for f in run.findings if f.code == code]


FAILURES = {
    "the cache on a GPU": (
        LOAD + ON_GPU + MALLOC.format(16384) + NO_CACHE + EXITING,
        "out_of_memory",
        "KV cache of 65536 tokens. It asked for 16.0 GiB, and 6.8 GiB was free",
        ["--ctx-size", "16384"],
    ),
    "weights on a GPU": (
        LOAD
        + ON_GPU.partition("load_tensors:        CUDA0")[0]
        + MALLOC.format(20000)
        + "llama_model_load: error loading model: unable to allocate CUDA0 buffer\n",
        "out_of_memory",
        "on CUDA0 for the weights",
        ["--n-gpu-layers", "15"],
    ),
    "compute buffers under Vulkan": (
        LOAD + "ggml_vulkan: Device memory allocation of size 4294967296 failed.\n"
        "ggml_gallocr_reserve_n: failed to allocate Vulkan0 buffer of size 4294967296\n" + EXITING,
        "out_of_memory",
        "on Vulkan0 for its compute buffers. It asked for 4.0 GiB.",
        ["--ubatch-size", "128"],
    ),
    "CUDA's pool, in a request": (
        UP + launch(0) + "CUDA error: out of memory\n/b/ggml-cuda.cu:88: CUDA error\nAborted\n",
        "out_of_memory",
        "working on 1 request",
        ["--ubatch-size", "128"],
    ),
    "Metal": (
        UP + "ggml_metal_synchronize: error: command buffer 0 failed with status 5\n"
        "error: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)\n",
        "out_of_memory",
        "compute buffers",
        ["--ubatch-size", "128"],
    ),
    "an allocation, then a crash": (
        LOAD + "ggml_aligned_malloc: insufficient memory (attempted to allocate 8791.88 MB)\n"
        "Segmentation fault (core dumped)\n",
        "out_of_memory",
        "in RAM. It asked for 8.6 GiB",
        None,
    ),
    "Ollama refuses to load": (
        ollama('"model request too large for system" requested="40.0 GiB" available="9.0 GiB"'),
        "out_of_memory",
        "40.0 GiB, and 9.0 GiB was free",
        None,
    ),
    "systemd's OOM": (
        "".join(f"Jun 01 10:00:01 box serve.sh[77]: {row}" for row in UP.splitlines(True))
        + SYSTEMD.format("chat.service: A process of this unit has been killed by the OOM killer.")
        + SYSTEMD.format("chat.service: Main process exited, code=killed, status=9/KILL"),
        "killed",
        "OOM killer ended",
        ["--cache-ram", "0"],
    ),
    "the kernel": (
        serves() + "Feb 01 10:01:00 box kernel: Out of memory: Killed process 81 (ollama) total-vm",
        "killed",
        "OOM killer ended",
        None,
    ),
    "Compose": (
        "".join(f"app-1  | {row}" for row in UP.splitlines(True)) + "app-1 exited with code 137\n",
        "killed",
        "SIGKILL. Nothing shows who",
        None,
    ),
    "a script": (
        UP + "./go.sh: line 3:  4242 Killed                  llama-server --api-key hunter2\n",
        "killed",
        "SIGKILL",
        None,
    ),
    "llama-swap": (
        "[INFO] <elm> Health check passed on http://localhost:5800/health\n"
        "[WARN] <elm> ExitError >> signal: segmentation fault (core dumped), exit code: -1\n",
        "aborted",
        "SIGSEGV",
        None,
    ),
    "an old assertion": (
        "GGML_ASSERT: ggml.c:4014: false\n",
        "aborted",
        "ggml.c:4014: false",
        None,
    ),
    "an assertion in a runner": (
        serves() + ASSERTION + "SIGABRT: abort\n" + gin(500),
        "aborted",
        "ops.cpp:4417: i01 >= 0",
        None,
    ),
    "an exception": (
        UP + "terminate called after throwing an instance of 'std::runtime_error'\n"
        "  what():  Unexpected empty grammar stack after accepting piece: hunter2\n",
        "aborted",
        "std::runtime_error",
        None,
    ),
    "Windows": (starts() + load_error("exit status 0xc000001d"), "aborted", "for this CPU", None),
    "a new router": (spawned("elm", 5001) + unloaded("elm", -11), "aborted", "SIGSEGV", None),
    "an old router": (spawned("elm", 5001) + unloaded("elm", 1), None, "with code 1", None),
    "a cut file": (
        LOAD + "llama_model_load: error loading model: tensor 'blk.3.ffn_up.weight' data is not "
        "within the file bounds, model is corrupted or incomplete\n" + EXITING,
        "bad_model",
        "damaged or incomplete",
        None,
    ),
    "a new tokeniser": (
        "llama_model_load: error loading model: error loading model vocabulary: unknown "
        "pre-tokenizer type: 'elm4'\n",
        "bad_model",
        "too new",
        None,
    ),
    "only Ollama's own line": (
        load_error("llama runner process has terminated: unknown model architecture: 'elm9'"),
        "bad_model",
        "Upgrade Ollama",
        None,
    ),
    "ROCm": (
        UP + "HW Exception by GPU node-1 (Agent handle: 0x5) reason :GPU Hang\nAborted\n",
        "device_lost",
        "lost its GPU",
        ["--ubatch-size", "128"],
    ),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_gets_its_cause_its_lines_and_a_change(name):
    text, reason, words, flags = FAILURES[name]
    [finding] = found(text + "\n")
    assert finding.reason == reason
    assert words in f"{finding.message} {finding.remedy}"
    assert finding.lines
    assert ((finding.change and list(finding.change.server_flags)) or None) == flags
    assert "hunter2" not in to_json(runs(text)).decode()
    assert "hangs up" not in to_json(read(text)).decode()


@pytest.mark.parametrize("name", FAILURES)
@pytest.mark.parametrize("prefix", ["2026-02-01T10:00:00.123456789Z ", "> "])
def test_a_prefix_and_other_line_ends_change_no_cause(name, prefix):
    text, reason = FAILURES[name][:2]
    if name not in ("systemd's OOM", "Compose"):
        text = "".join(f"{prefix}{row}\r\n" for row in text.splitlines())
    assert [finding.reason for finding in found("My log:\n\n" + text)] == [reason]


HEALTHY = {
    "Ctrl-C": UP + ANSWERED + "^C" + STOP,
    "a crash on the way out": UP + STOP + ASSERTION + "Aborted\n",
    "a stop that took too long": UP
    + SYSTEMD.format("Stopping llama.service - A server...")
    + SYSTEMD.format("llama.service: Main process exited, code=killed, status=9/KILL"),
    "SIGTERM": UP
    + SYSTEMD.format("llama.service: Main process exited, code=killed, status=15/TERM"),
    "another service": UP
    + SYSTEMD.format("llama.service: Main process exited, code=exited, status=0/SUCCESS")
    + SYSTEMD.format("mail.service: Failed with result 'oom-kill'."),
    "another process": UP
    + "Jun 01 10:00:09 box kernel: Out of memory: Killed process 5 (chrome)\n",
    "a retry": LOAD
    + MALLOC.format(900)
    + "sched_reserve: failed, retrying without pipeline parallelism\n",
    "a load that went on": LOAD + MALLOC.format(900) + READY,
    "pinned memory": LOAD
    + "ggml_cuda_host_malloc: failed to allocate 900.00 MiB of pinned memory: out of memory\n",
    "an answer that quotes a crash": UP + launch(0) + ASSERTION + timed(0),
    "Ollama backs off": starts()
    + MALLOC.format(900)
    + ollama('"llama runner started in 1.0 seconds"'),
    "Ollama unloads": serves()
    + ollama('"llama runner terminated" error="signal: killed"', 9, "DEBUG"),
    "a client leaves a load": starts()
    + ollama('"client connection closed before server finished loading, aborting load"')
    + load_error("timed out waiting for llama runner to start: context canceled"),
    "a client hangs up": serves()
    + ollama('"post predict" error="Post x: context canceled"')
    + gin(500),
    "the router unloads": spawned("elm", 5001) + unloaded("elm"),
    "reloads after long pauses": "".join(serves(blob, 10 * n) for n, blob in enumerate("ababa")),
    "two that stay loaded": serves("a") + serves("b", 1, loaded=2) + gin(200, 2) * 3,
    "one reload": serves("a") + serves("b", 1) + serves("a", 2),
    "restarts by hand": (UP + ANSWERED + STOP + UP.replace("elm", "oak") + STOP) * 3,
    "as many threads as cores": "system_info: n_threads = 8 (n_threads_batch = 8) / 8 |\n" + UP,
    "idle threads beside a GPU": "system_info: n_threads = 32 / 8 |\n" + LOAD + ON_GPU + READY,
    "a model that fits in RAM": "- CPU     : Chip (16000 MiB, 900 MiB free)\n"
    + LOAD
    + "load_tensors:   CPU_Mapped model buffer size = 12000.00 MiB\n",
}


@pytest.mark.parametrize("name", HEALTHY)
def test_no_cause_is_claimed_of_a_healthy_run(name):
    assert runs(HEALTHY[name])
    assert [record.findings for record in records(HEALTHY[name]) if record.findings] == []


def test_a_run_has_its_command_placement_and_generations():
    [generation, run] = records(spawned("elm", 5001) + "[5001] " + launch(0))
    assert (generation.run, run.model, run.launcher) == (run.id, "elm", "router")
    assert (run.command, run.load_ms) == (("ls", "--api-key", "***"), 4000)
    [run] = runs(LOAD + ON_GPU + "sched_reserve:      CUDA0 compute buffer size = 300.00 MiB\n" * 2)
    assert [(b.kind, b.device, b.bytes >> 20) for b in run.buffers] == [
        ("weights", "CUDA0", 5000),
        ("compute", "CUDA0", 300),
    ]


def test_each_try_of_a_restart_loop_is_a_run_and_a_second_reading_gives_the_same_ids():
    text = FAILURES["a cut file"][0] * 3 + UP + ANSWERED
    assert [run.outcome for run in runs(text)] == ["failed"] * 3 + ["unknown"]
    assert len({run.id for run in runs(text)}) == 4
    assert runs(text) == runs(text)


def test_among_several_loaded_models_a_crash_is_blamed_on_one_only_by_its_port():
    both = serves("a", port=4001) + serves("b", loaded=2, port=4002) + ASSERTION
    assert [run.model for run in runs(both) if run.crash] == [None]
    told = both + ollama('"post predict" error="Post \\"http://127.0.0.1:4001/completion\\": EOF"')
    [failed] = [run for run in runs(told) if run.crash]
    assert (failed.model, failed.crash.fault) == ("sha256-aaaaaaaaaaaa", "assertion")


@pytest.mark.parametrize(
    ("text", "reason", "words"),
    [
        ("".join(serves(blob, n) for n, blob in enumerate("abab")), "evicted", "12.0 s went on"),
        (
            "".join(
                serves("a", n, f" --ctx-size {size}") for n, size in enumerate([4096, 8192] * 2)
            ),
            "context_changed",
            "num_ctx, such as 8192",
        ),
        (
            "".join(spawned(name, 5000 + n, n) + unloaded(name) for n, name in enumerate("abab")),
            "evicted",
            "--models-max 2",
        ),
    ],
    ids=range(3),
)
def test_models_that_are_loaded_again_and_again(text, reason, words):
    finding = found(text, "model_thrash")[-1]
    assert (finding.reason, finding.evidence["loads"]) == (reason, 4)
    assert words in f"{finding.message} {finding.remedy}"


def test_a_start_up_that_asks_too_much_of_the_machine():
    [threads] = found("system_info: n_threads = 48 (n_threads_batch = 48) / 12 |\n", "cpu_starved")
    assert threads.change.server_flags == ("--threads", "12", "--threads-batch", "12")
    [paging] = found(HEALTHY["a model that fits in RAM"].replace("12000", "40000"), "paging")
    assert "needs 39.1 GiB" in paging.message


def test_a_runner_with_only_the_cpu_back_end_is_not_told_to_offload():
    text = (
        ollama('"inference compute" library=CUDA description="Card"')
        + starts()
        + ollama('"loading model" "model layers"=33 requested=-1')
        + "load_backend: loaded CPU backend from /lib/libggml-cpu.so\n"
        + "load_tensors:          CPU model buffer size =  4000.00 MiB\n"
    )
    [finding] = found(text, "cpu_fallback")
    assert ("only the CPU back end" in finding.message, "num_gpu" in finding.remedy) == (
        True,
        False,
    )
    assert found(text.replace("requested=-1", "requested=0"), "cpu_fallback") == []


def test_a_prompt_that_stalls_an_answer_is_found_by_the_servers_clock():
    def log(second):
        return (
            launch(1, 0, "0.10.000.000 I ")
            + launch(2, 1, f"0.{second}.000.000 I ")
            + timed(2, 1, prompt_ms=6000)
            + timed(1, 0, prompt_ms=500, ms=7000)
        )

    stalled, other = read(log(11))
    [finding] = stalled.findings
    assert (finding.code, finding.other, other.findings) == ("held_up", other.id, [])
    assert finding.evidence["wasted_ms"] == stalled.time_spent.others == 6000
    assert codes(read(log(17))[0]) == []  # Only half a second of it was beside the answer.


@pytest.mark.parametrize(
    ("accepted", "drafted", "wasted"), [(9, 400, 1), (2, 40, 0), (200, 400, 0)]
)
def test_drafts_are_wasted_only_if_there_are_many_and_few_are_accepted(accepted, drafted, wasted):
    line = f"draft acceptance rate = 0.1 ( {accepted} accepted / {drafted} generated)\n"
    text = launch(0) + timed(0, ms=5000).replace("slot      release", line + "slot      release")
    assert codes(read(text)[0]) == ["drafts_wasted"] * wasted


@pytest.mark.parametrize(("ms", "speed", "said"), [(9000, 10, ["slow_sampler"]), (20, 98.04, [])])
def test_the_speed_of_an_answer_includes_its_sampling(ms, speed, said):
    [generation] = read(
        f"llama_perf_sampler_print:    sampling time = {ms}.00 ms /   101 runs\n"
        "llama_perf_context_print: prompt eval time =  80.00 ms /    20 tokens\n"
        "llama_perf_context_print:        eval time = 1000.00 ms /  100 runs\n"
    )
    assert (round(generation.tokens_per_second, 2), codes(generation)) == (speed, said)


def test_a_refused_request_is_listed_and_its_message_stays_out_of_a_bug_report():
    line = 'srv    operator(): got exception: {{"error":{{"code":{},"message":"hunter2","type":"{}"}}}}\n'  # noqa: E501
    text = line.format(400, "invalid_request_error") + line.format(500, "hunter2 <b>")
    assert [(g.outcome, g.error.type) for g in read(text)] == [
        ("rejected", "invalid_request_error"),
        ("error", "server_error"),
    ]
    assert "hunter2" in npast("explain", input=text).stdout
    assert "hunter2" not in npast("explain", "--markdown", input=text).stdout


def test_what_the_server_left_out_belongs_to_the_task_that_it_launches_next():
    skipped = "srv  server_chat_: unsupported Responses tool type 'web_search' skipped\n"
    text = "failed to parse grammar\n" + ANSWERED + launch(1) + timed(1) + skipped
    assert [[f.reason for f in g.findings] for g in read(text)] == [["grammar"], [], ["tools"]]


def test_a_prompt_that_a_new_ollama_refuses_as_too_long():
    error = (
        "request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it"
    )
    text = serves() + launch(5) + f"srv    send_error: task id = 5, error: {error}\n" + gin(400)
    [finding] = read(text)[-1].findings
    assert (finding.code, "num_ctx" in finding.remedy) == ("prompt_truncated", True)


def test_the_answer_comes_first_in_every_form():
    text = UP + ANSWERED * 3 + FAILURES["an exception"][0].removeprefix(UP)
    first, message, line = npast("explain", input=text).stdout.splitlines()[:3]
    assert ("engine_failed (aborted)" in first, "crashed" in message) == (True, True)
    assert line.strip().startswith("> terminate called")
    assert (
        npast("explain", "--markdown", input=text).stdout.splitlines()[2].startswith("**engine_f")
    )
    whole = json.loads(npast("explain", "--json", input=text).stdout)
    [finding], [run] = whole["findings"], whole["runs"]
    assert (finding["code"], finding["run"], len(whole["generations"])) == (
        "engine_failed",
        run["id"],
        3,
    )


def test_a_slow_log_that_shows_no_cause_says_so_and_what_would():
    slow = launch(0) + timed(0, ms=60_000)
    assert "does not show why" in npast("explain", input=UP + slow).stdout.splitlines()[0]
    starved = "system_info: n_threads = 48 / 12 |\n" + UP + slow
    for text in (starved, UP + ANSWERED):
        assert "does not show why" not in npast("explain", input=text).stdout


LINES = sorted(
    {line for text, *_ in FAILURES.values() for line in text.splitlines(True)}
    | {line for text in HEALTHY.values() for line in text.splitlines(True)}
    | set(FIXTURES["server-fitted.log"].splitlines(True))
)


@given(st.lists(st.tuples(st.sampled_from(LINES), st.integers(0, 400)), max_size=40))
def test_any_jumble_of_cut_lines_gives_records_whose_runs_exist(lines):
    text = "".join(line[:length].rstrip("\n") + "\n" for line, length in lines)
    ids = [run.id for run in runs(text)]
    assert len(set(ids)) == len(ids)
    assert {generation.run for generation in read(text)} <= {None, *ids}
    assert to_json(records(text))
