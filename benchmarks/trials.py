"""Whether the report's first remedy is right, and the trial agrees with it and with itself."""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from benchmarks.table import Row
from npast.record import Finding, TimeSpent
from tests.support.poor_setups import SET_UPS, complete, recorded
from tests.support.processes import npast
from tests.support.records import make_generation, store_all

SELF_TRIALS = 20


def trial(db, *arguments):
    done = npast("trial", "--db", db, "--json", *arguments, timeout=900)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def remedies(folder):
    for number, (name, set_up) in enumerate(SET_UPS.items()):
        db = folder / f"{number}.db"
        report = recorded(db, set_up.flags, set_up.traffic, set_up.launcher).report()
        first = report.remedies[0] if report.remedies else None
        change = first and first.change
        if not (change and set_up.remedy in (*change.server_flags, *change.drop_flags)):
            yield name, False, False, None
            continue
        found = trial(db, "--remedy")
        saved = found["baseline"]["total_ms"] - found["candidate"]["total_ms"]
        print(f"{name}: predicted {report.avoidable_ms:.0f} ms,", found, file=sys.stderr)
        yield name, True, found["verdict"] == "faster", report.avoidable_ms / saved


def report_seconds(db):
    miss = Finding(code="cache_miss", message="m", remedy="r", evidence={"wasted_ms": 5.0})
    one = make_generation(time_spent=TimeSpent(queue=1.0, prompt=10.0, decode=14.0))
    many = (replace(one, id=f"{n:016x}", findings=[miss] * (n % 5 == 0)) for n in range(100_000))
    store_all(db, many)
    start = time.monotonic()
    assert "100,000 requests" in npast("report", "--db", db).stdout
    return time.monotonic() - start


def rows():
    with TemporaryDirectory() as name:
        folder = Path(name)
        names, right, faster, ratios = zip(*remedies(folder), strict=True)
        yield Row(
            "Poor set-ups whose first remedy is the right one", [sum(right)], "of 6", at_least=6
        )
        yield Row("… and that `trial --remedy` finds faster", [sum(faster)], "of 6", at_least=6)
        found = {name: ratio for name, ratio in zip(names, ratios, strict=True) if ratio}
        yield Row(
            "… and whose predicted saving is within 30% of the measured one",
            [sum(0.7 <= ratio <= 1.3 for ratio in found.values())],
            "of 6",
            at_least=6,
            detail="; ".join(f"{name} {ratio:.2f}×" for name, ratio in found.items()),
        )
        recorded(db := folder / "self.db", (), lambda server: complete(server, 150))
        verdicts = [trial(db, "--rounds", 3, "--", "-fa", "on") for _ in range(SELF_TRIALS)]
        wrong = sum(one["verdict"] != "same" for one in verdicts)
        yield Row(
            "Trials of a command against itself that do not say `same`",
            [wrong],
            f"of {SELF_TRIALS}",
            at_most=1,
        )
        seconds = report_seconds(folder / "many.db")
        yield Row("`npast report` on 100,000 generations", [seconds], "s", at_most=2)
