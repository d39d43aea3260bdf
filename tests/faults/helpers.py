import resource

import psutil

from tests.support.processes import recorder_of

MB = 1_000_000


def complete(server, tokens=3):
    response = server.call("/completion", {"prompt": "a", "n_predict": tokens})
    assert (response.status, response.json["tokens_predicted"]) == (200, tokens)
    return response


def processes(server):
    return psutil.Process(server.process.pid), recorder_of(server.process.pid)


def memory(server):
    return sum(process.memory_info().rss for process in processes(server))


def capped(megabytes):
    """Settings for a process that may not allocate more than this."""
    limit = megabytes * MB
    return {
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
        "env": {
            "OPENBLAS_NUM_THREADS": 1,
            "MALLOC_ARENA_MAX": 2,
        },  # Or it would depend on the cores.
    }


def dropped(server, stage):
    return server.metric("npast_telemetry_dropped_total", stage=stage)


def warnings(server):
    lines = server.process.output.splitlines()
    return [line for line in lines if line.startswith("npast:") and "listening" not in line]
