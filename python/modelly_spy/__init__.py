"""Profile a Modelly or Mesa model from Python: exact counts of its loops, and its stacks.

    with Profiler(model) as prof:
        model.run_for(100)
    print(prof.report())

In a notebook, ``%load_ext modelly_spy`` adds ``%modelly_spy profile`` and ``%%modelly_spy``.
The ``modelly-spy`` command samples from another process, and makes every table.
"""

from typing import Any

from ._channel import ProfilerError
from ._profile import Profile, SizeComparison, StepRecord, load
from ._profiler import Profiler, compare_sizes

__all__ = ["Profile", "Profiler", "ProfilerError", "SizeComparison", "StepRecord", "compare_sizes", "load"]


def load_ipython_extension(shell: Any) -> None:
    """What ``%load_ext modelly_spy`` calls."""
    from ._magics import register

    register(shell)
