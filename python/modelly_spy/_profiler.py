"""Profiles code in this process."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Literal, Self

from ._command import Sampler
from ._profile import Profile, SizeComparison
from ._runs import advance, run

Engine = Literal["auto", "bpf", "ptrace"]


def sampler_for(profile: Profile, rate: float | None, engine: Engine) -> Sampler:
    options = [f"--output={profile.path}", "--force", f"--engine={engine}"]
    return Sampler("serve", options if rate is None else [*options, f"--rate={rate}"])


def check_positive(**values: int) -> None:
    for name, value in values.items():
        if value < 1:
            raise ValueError(f"{name} must be at least 1, got {value}")


class Profiler(Profile):
    """Profiles a ``with`` block. Afterwards, it is the block's profile.

    Args:
        model: the model whose steps, loops and events are counted and timed. Without one, there are only samples.
        sample_every: count one step in so many.
        rate: samples a second; 997 by default.
        engine: how stacks are taken.
    """

    def __init__(
        self, model: Any = None, sample_every: int = 1, *, rate: float | None = None, engine: Engine = "auto"
    ) -> None:
        check_positive(sample_every=sample_every)
        if model is not None and (isinstance(model, type) or not hasattr(model, "step")):
            raise TypeError(f"expected a model that has been built, got {model!r}")
        super().__init__()
        self.model, self.sample_every = model, sample_every
        self._sampler = sampler_for(self, rate, engine)
        self._block: ExitStack | None = None

    def __enter__(self) -> Self:
        if self._block is not None:
            raise RuntimeError("this Profiler is already active")
        vars(self).pop("records", None)
        with ExitStack() as block:
            channel = block.enter_context(self._sampler.running())
            block.enter_context(run(channel, self.model, self.sample_every))
            self._block = block.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        block, self._block = self._block, None
        if block is not None:
            block.close()

    def _render(self, *options: str) -> str:
        if self._block is not None or not self.path.exists():
            raise RuntimeError("there is no profile until the `with` block has ended")
        return super()._render(*options)


def compare_sizes(
    factory: Callable[[int], Any],
    sizes: Iterable[int],
    steps: int = 20,
    sample_every: int = 1,
    *,
    rate: float | None = None,
    engine: Engine = "auto",
) -> SizeComparison:
    """Builds a model with ``factory(size)`` at each size, and profiles ``steps`` steps of each."""
    ordered = sorted(set(map(int, sizes)))
    if len(ordered) < 2 or ordered[0] < 1:
        raise ValueError(f"compare_sizes needs at least 2 different positive sizes, got {ordered}")
    check_positive(steps=steps, sample_every=sample_every)
    comparison = SizeComparison()
    with sampler_for(comparison, rate, engine).running() as channel:
        for size in ordered:
            model = factory(size)
            with run(channel, model, sample_every, size):
                advance(model, steps)
            del model
    return comparison
