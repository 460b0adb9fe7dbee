"""Runs of a model under the sampler, for the command, the ``Profiler`` and the magics alike."""

import linecache
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ._channel import Channel, ProfilerError
from ._counting import Counter, as_root

# The wrappers are set on the frameworks' classes, so two runs would count each other's calls.
_running = threading.Lock()


def cells() -> dict[str, str]:
    """In IPython, the name of each cell by the file that its code claims to be from."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return {}
    names = {path: shell.compile.format_code_name(path) for path in list(linecache.cache)}
    return {path: " ".join(words) for path, words in names.items() if words}


@contextmanager
def run(channel: Channel, model: Any, sample_every: int = 1, size: int | None = None) -> Iterator[None]:
    """Has the block sampled and, if there is a model, counted."""
    if not _running.acquire(blocking=False):
        raise RuntimeError("another Profiler is already active")
    with ExitStack() as stack:
        stack.callback(_running.release)
        counts = {"model": type(model).__name__, "size": size, "sample_every": sample_every}
        caller = {"thread": threading.get_native_id(), "package": os.path.dirname(__file__), "cells": cells()}
        channel.send({"type": "begin", "counts": None if model is None else counts, "caller": caller})
        if channel.receive() is None:
            raise ProfilerError("the sampler did not start")
        stack.callback(end, channel, os.getpid())
        if model is not None:
            stack.enter_context(Counter(model, sample_every, channel).installed())
        yield


def end(channel: Channel, pid: int) -> None:
    channel.send({"type": "end"})
    if channel.receive() is None and pid == os.getpid():
        warnings.warn("the sampler ended early, so the profile lacks the end of the run", RuntimeWarning, stacklevel=1)


def advance(model: Any, steps: int) -> None:
    """Runs some steps, and the events among them."""
    if hasattr(model, "run_for"):
        as_root(model.run_for, steps)
    else:
        for _ in range(steps):
            as_root(model.step)
