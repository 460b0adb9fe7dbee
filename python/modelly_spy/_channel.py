"""The socket to the sampler. ``src/counting/channel.rs`` is the other end, and describes the messages."""

import json
import os
import socket
import struct
import weakref
from collections.abc import Sequence
from typing import Any


class ProfilerError(RuntimeError):
    """The sampler could not start, or a report could not be made."""


class Channel:
    """One end of a socket pair."""

    def __init__(self, end: socket.socket) -> None:
        end.set_inheritable(False)
        end.setblocking(True)
        self._end = end
        _channels.add(self)

    def send(self, message: dict[str, Any], numbers: Sequence[float] = ()) -> None:
        """This is called from inside a run, which must go on whatever has become of the sampler."""
        line = json.dumps({**message, "numbers": len(numbers)}).encode() + b"\n"
        try:
            self._end.sendall(line + struct.pack(f"{len(numbers)}d", *numbers), socket.MSG_NOSIGNAL)
        except OSError:
            self.close()
        except KeyboardInterrupt:
            # Half a message may have gone, and nothing could be read after it.
            self.close()
            raise

    def receive(self) -> Any:
        """The sampler's next message; None if it has gone. It never sends two in a row."""
        line = b""
        try:
            while not line.endswith(b"\n"):
                if not (more := self._end.recv(65536)):
                    return None
                line += more
        except OSError:
            return None
        return json.loads(line)

    def close(self) -> None:
        self._end.close()


_channels: weakref.WeakSet[Channel] = weakref.WeakSet()


def close_all() -> None:
    """A model's forked workers must neither write to a socket nor keep it open."""
    for channel in _channels:
        channel.close()


os.register_at_fork(after_in_child=close_all)
