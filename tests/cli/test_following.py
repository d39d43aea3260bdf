"""`tail`, `diff` and `doctor`."""

import json
import re
import signal

from npast.record import Prompt
from tests.support import programs
from tests.support.fake_nvml import fake_nvml
from tests.support.processes import NPAST, eventually, npast, running
from tests.support.records import make_generation, make_token, store_all
from tests.support.servers import npast_server, open_request


def test_tail_follows_another_processs_tokens_as_they_come(model_path, db):
    store_all(db, [make_generation(id="earliest"), make_generation(id="earlier")])
    body = {"prompt": "1, 2, 3,", "n_predict": 4000, "temperature": 0}
    with (
        running([*NPAST, "tail", "-n", 1, "--db", db]) as tail,
        npast_server("serve", model_path, "--threads", 1, db=db) as server,
    ):
        with open_request(f"{server.url}/completion", body):
            eventually(lambda: "▸ '9'" in tail.output)
            assert tail.output.count("Result") == 1
        eventually(lambda: "Result  cancelled" in tail.output)
        tail.send_signal(signal.SIGINT)
        assert tail.wait(30) == 0
    indexes = [int(index) for index in re.findall(r"^ +(\d+) .*▸", tail.output, re.M)]
    assert indexes == [0, 1, 2, *range(len(server.store.get("last").tokens))]
    assert "earliest" not in tail.output


def test_diff_shows_the_settings_and_both_choices_where_they_part(db):
    a, b = make_generation(4, id="a"), make_generation(4, id="b", model="q4")
    b.settings.temperature = 0.5
    b.tokens[2] = make_token(2, id=9, text=" \x1bother", prob=0.125, rank=3)
    store_all(db, [a, b, make_generation(id="c", prompt=Prompt(text=" the tram"))])
    lines = npast("diff", "a", "b", "--db", db).stdout.splitlines()
    assert "  settings.temperature  not set → 0.5" in lines
    assert {"Prompts   the same", "Answers   part at token 2"} <= set(lines)
    assert re.match(r"  A +2 +6 +138 ▸ ' at' +50.0%", lines[-2])
    assert re.match(r"  B +2 +6 +9 ▸ ' \\x1bother' +12.5% +#3", lines[-1])
    found = json.loads(npast("diff", "a", "c", "--json", "--db", db).stdout)
    assert (found["prompt"]["character"], found["output"]["index"]) == (8, 3)


def doctor(*arguments, env=None):
    done = npast("doctor", *arguments, env=env)
    states = re.findall(r"^(ok|absent|failed) +(\S+(?: \w+)?)  ", done.stdout, re.M)
    return done, {part: state for state, part in states}


def test_doctor_finds_a_working_installation_in_order(db, otlp):
    done, states = doctor("--llama-server", programs.llama_server(), "--db", db)
    del states["GPU offload"]
    states.pop("Ollama", None)
    parts = "llama-cpp-python", "llama-server", "tap", "store", "OTLP endpoint"
    assert (states, len(otlp.bodies), otlp.spans) == (dict.fromkeys(parts, "ok"), 1, []), (
        done.stdout
    )


def test_doctor_says_why_an_ollama_is_captured_over_http(db, tmp_path):
    env = {"PATH": str(programs.ollama().parent), "HOME": str(tmp_path), "OLLAMA_NO_CLOUD": "1"}
    done, states = doctor("--db", db, env=env)
    assert (states["Ollama"], "0.24.0 has its engine linked in" in done.stdout) == ("ok", True)


def test_doctor_says_how_to_mend_each_part(db, otlp, tmp_path):
    static = tmp_path / "llama-server"
    static.write_text("#!/bin/sh\necho version: 1\n")
    static.chmod(0o755)
    db.write_text("Dear diary, " * 100)
    otlp.status = 401
    done, states = doctor("--llama-server", static, "--db", db, env=fake_nvml(tmp_path))
    assert done.returncode == 1
    assert {states[part] for part in ("tap", "GPU offload", "store", "OTLP endpoint")} == {"failed"}
    for mend in ("-DBUILD_SHARED_LIBS=ON", "CUDA or Vulkan build", "Move it away", "Port 4318"):
        assert mend in done.stdout


def test_doctor_tells_a_wrong_build_from_a_back_end_without_a_device(db, tmp_path):
    """conda-forge's llama-server has Vulkan, and llama-cpp-python is built for the CPU."""
    done, _ = doctor("--llama-server", programs.llama_server(), "--db", db, env=fake_nvml(tmp_path))
    assert "llama-cpp-python was built without a back end for Fake GPU" in done.stdout
    assert "llama-server has a GPU back end, but does not find Fake GPU" in done.stdout
