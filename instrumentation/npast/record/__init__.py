"""The types of a record, and what follows from one record alone. `None` is unknown."""

from npast.record.ending import limit_reached
from npast.record.export import export_line, from_json, from_parsed, to_json
from npast.record.generation import (
    FORMAT,
    Capture,
    Derived,
    Divergence,
    Engine,
    Failure,
    Finding,
    FinishReason,
    Generation,
    Operation,
    Outcome,
    Prompt,
    Shift,
    StopCause,
    Timings,
)
from npast.record.pieces import NO_PIECES, Piece, Pieces, piece_text
from npast.record.settings import Runtime, Settings, model_name
from npast.record.tokens import MAX_TOP_K, Alternative, Token, alternative, sampled_token, spell
from npast.record.turns import Fingerprint, Role, Segment, SegmentKind, ToolCall

__all__ = [
    "FORMAT",
    "MAX_TOP_K",
    "NO_PIECES",
    "Alternative",
    "Capture",
    "Derived",
    "Divergence",
    "Engine",
    "Failure",
    "Finding",
    "Fingerprint",
    "FinishReason",
    "Generation",
    "Operation",
    "Outcome",
    "Piece",
    "Pieces",
    "Prompt",
    "Role",
    "Runtime",
    "Segment",
    "SegmentKind",
    "Settings",
    "Shift",
    "StopCause",
    "Timings",
    "Token",
    "ToolCall",
    "alternative",
    "export_line",
    "from_json",
    "from_parsed",
    "limit_reached",
    "model_name",
    "piece_text",
    "sampled_token",
    "spell",
    "to_json",
]
