"""Finds and runs the ``modelly-spy`` command."""

import ctypes
import os
import shutil
import socket
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ._channel import Channel, ProfilerError

PR_SET_PTRACER = 0x59616D61


def binary() -> str:
    """The command that was installed with this package: under the same prefix, or where ``--target`` puts it."""
    above = Path(__file__).absolute().parents
    folders = [*(folder / "bin" for folder in (*above[4:5], above[1])), sysconfig.get_path("scripts")]
    path = os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])
    if found := os.environ.get("MODELLY_SPY") or shutil.which("modelly-spy", path=path):
        return found
    raise ProfilerError("the modelly-spy command is not installed: install the wheel, or set MODELLY_SPY to its path")


def failure(errors: str, status: int) -> ProfilerError:
    text = errors.strip().removeprefix("error: ")
    return ProfilerError(text or f"modelly-spy ended with status {status}")


def output_of(*arguments: str | os.PathLike[str]) -> str:
    done = subprocess.run([binary(), *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise failure(done.stderr.decode(errors="replace"), done.returncode)
    return done.stdout.decode(errors="replace")


def allow_tracer(pid: int) -> None:
    """Under Yama, a child may read its parent only if the parent names it. Without Yama, this fails and is needless."""
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))


class Sampler:
    """The command, running as a child that samples this process. What it printed is there once it has ended."""

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        self.words = [binary(), command, f"--caller={os.getpid()}", *arguments]
        self.output = self.errors = ""

    @contextmanager
    def running(self) -> Iterator[Channel]:
        """The process is gone when the block ends, however that happens."""
        ours, theirs = socket.socketpair()
        channel, pid = Channel(ours), os.getpid()
        with ours, tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            with theirs:
                # In a session of its own, it does not get the Ctrl-C that is meant for the model.
                child = subprocess.Popen(
                    self.words, stdin=theirs.fileno(), stdout=output, stderr=errors, start_new_session=True
                )
            refusal = None
            try:
                allow_tracer(child.pid)
                yield channel
            except ProfilerError as error:
                refusal = error
            finally:
                channel.close()
                if pid == os.getpid():
                    child.wait()
                    allow_tracer(0)
                    self.output, self.errors = (
                        os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
                        for file in (output, errors)
                    )
            if refusal is not None:
                raise failure(self.errors, child.returncode) if child.returncode else refusal
