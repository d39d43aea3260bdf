"""What every kind of parent process and its recorder process say to each other."""

from typing import Any, NamedTuple

from npast.pipeline.health import Losses
from npast.pipeline.options import Options

# Set for the recorder process, in which a start-up hook must not call `instrument` again.
RECORDER_VARIABLE = "NPAST_IS_RECORDER"


class Service(NamedTuple):
    """A job for the recorder process: `function(host, *arguments)` is an asynchronous context
    manager that adds handlers to the host. It is named, so that the parent need not import it."""

    function: str
    arguments: tuple[Any, ...] = ()


class Setup(NamedTuple):
    options: Options
    services: tuple[Service, ...]
    exports: bool  # False if all spans belong to the application's tracer provider.
    console: dict[str, Any]  # The settings of rich's console that suit the parent's output.
    log_level: int
    experiment_pass: str


# From the parent.


class ParentLosses(NamedTuple):
    """What the parent and earlier recorder processes have lost, for the metrics to include."""

    dropped: Losses


class Stop(NamedTuple):
    timeout: float | None  # For each stage to flush.


# From the recorder process.


class Status(NamedTuple):
    ended: int  # How many of the parent's requests the sinks have dealt with.
    dropped: Losses


class Failed(NamedTuple):
    """It cannot start, for a reason that the user can mend."""

    reason: str


class Logged(NamedTuple):
    level: int
    text: str
