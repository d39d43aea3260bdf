"""The tables that a report is added up from, so that it reads no generation but its examples."""

import sqlite3
from typing import NamedTuple, get_args

from npast.analysis.costs import Loss, losses, time_parts, tools_ms
from npast.record import TIME_PARTS, Generation, Role, SegmentKind
from npast.store.database import for_sqlite, insert

KINDS: tuple[SegmentKind, ...] = ("tools", *get_args(Role))
COLUMNS = (*TIME_PARTS, "large_parts", "agent", *(f"{kind}_tokens" for kind in KINDS))
COLUMNS += ("tools_ms", "calls", "proposed", "accepted", "n_ctx")


class Costs(NamedTuple):
    row: tuple[object, ...]  # In the order of `COLUMNS`.
    losses: list[Loss]


def costs_of(generation: Generation) -> Costs | None:
    """Experiments are not traffic."""
    if generation.derived or generation.outcome == "running":
        return None
    parts, drafts = time_parts(generation), generation.drafts
    sizes = generation.prompt.segment_tokens()
    row = (
        *map(parts.get, TIME_PARTS),
        " ".join(part for part, ms in parts.items() if ms and 10 * ms >= sum(parts.values())),
        generation.agent or generation.client,
        *(sizes.get(kind, 0) if sizes else None for kind in KINDS),
        tools_ms(generation),
        "\n".join(sorted({call.name for call in generation.tool_calls if call.name})) or None,
        drafts and drafts.proposed,
        drafts and drafts.accepted,
        generation.runtime.n_ctx,
    )
    return Costs(tuple(map(for_sqlite, row)), losses(generation))


def write_costs(db: sqlite3.Connection, by_seq: dict[int, Costs]) -> None:
    rows = [(seq, *one.row) for seq, one in by_seq.items()]
    insert(db, f"costs (seq, {', '.join(COLUMNS)})", rows)
    lost = ((seq, loss) for seq, one in by_seq.items() for loss in one.losses)
    insert(
        db,
        f"losses (seq, {', '.join(Loss._fields)})",
        [(seq, *map(for_sqlite, loss)) for seq, loss in lost],
    )
