"""`python -m benchmarks [NAME...]` prints the table in docs/performance.md, or some of its rows."""

import importlib
import sys

from benchmarks.table import print_table

NAMES = (
    "run_engine",
    "run_processor",
    "agent",
    "gaps",
    "chunk_delay",
    "servers",
    "causes",
    "trials",
    "in_process",
    "decode_thread",
    "samplers",
    "simulated_gpu",
    "pipeline",
    "metrics",
    "scaling",
    "store",
    "viewer",
    "conversation",
    "importing",
    "rescoring",
    "findings",
    "false_findings",
)

wanted = sys.argv[1:] or NAMES
if unknown := set(wanted) - set(NAMES):
    sys.exit(f"There is no benchmark {min(unknown)}. Choose from: {', '.join(NAMES)}")
print_table(row for name in wanted for row in importlib.import_module(f"benchmarks.{name}").rows())
