"""Counts and times a model's steps, loops, collections and events, by wrapping the few functions that run them.

The wrappers run inside the steps that they time, so they only add to running totals. The sampler takes the
differences, and leaves this file's frames out of the stacks.
"""

import collections
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter, thread_time
from typing import Any

from ._channel import Channel

Function = Callable[..., Any]
# An operation's running totals: calls, agents, the wall time of the calls whose CPU time was not read, whether a call
# is under way, and the wall and CPU time of the other calls. They are indexed by literals, which is fastest.
Totals = list[float]

# Reading the CPU clock is a system call, and takes too long beside calls that are shorter than this on average.
SHORT_CALL_S = 0.0005
# A loop over fewer agents than this, all of one class, takes the shortest way through its wrapper.
FEW_AGENTS = 16
SEND_NUMBERS = 8192
SEND_EVERY_S = 0.5
NOT_A_NUMBER = float("nan")

LOOPS = ("do", "shuffle_do", "map")
# Each class of agent set, what gives its members quickly, and whether those are weak references.
AGENT_SETS: list[tuple[str, str, Function, bool]] = [
    ("modelly.core.agentset", "_HardKeyAgentSet", dict.keys, False),
    ("modelly.core.agentset", "AgentSet", operator.attrgetter("_refs"), True),
    ("mesa.agentset", "_HardKeyAgentSet", operator.attrgetter("_agents"), False),
    ("mesa.agent", "AgentSet", operator.attrgetter("_agents.data"), True),
]
COLLECTORS = [("modelly.data.collector", "DataCollector"), ("mesa.datacollection", "DataCollector")]
EVENTS = [
    ("modelly.time.events.event", "Event"),
    ("mesa.time.events", "Event"),
    ("mesa.experimental.devs.eventlist", "SimulationEvent"),
]


def as_root(function: Function, *arguments: Any) -> Any:
    """Calls a function. Stacks begin there: the sampler knows this frame by its name, and cuts off its callers."""
    return function(*arguments)


def loaded(module: str, name: str) -> Any:
    """A class of a framework, if the model has imported it."""
    return vars(sys.modules[module]).get(name) if module in sys.modules else None


def next_mesa_id(model: Any) -> float:
    """Mesa 3.0 to 3.3 number agents with an `itertools.count`, which shows where it stands only in its text."""
    counters = getattr(loaded("mesa.agent", "Agent"), "_ids", None)
    if counters is None:
        return NOT_A_NUMBER
    return int(repr(counters[model]).strip("count()"))


def callable_name(function: Any) -> str:
    """The name of a method or a callback. A recurring event is named after the function that recurs."""
    owner = getattr(function, "__self__", None)
    if owner is not None and type(owner).__name__ == "EventGenerator" and owner.function is not None:
        function = owner.function() or function
    return str(getattr(function, "__qualname__", None) or type(function).__name__)


class Counter:
    """The totals of one model's run."""

    def __init__(self, model: Any, sample_every: int, channel: Channel) -> None:
        self.model, self.sample_every, self.channel = model, sample_every, channel
        # Whether the latest step is one of those that are counted.
        self.is_on = False
        # The time in operations, those inside others left out.
        self.covered = 0.0
        self.steps = 0
        self.step: tuple[float, ...] = ()
        self.by_key: dict[tuple[str, str, str, str], Totals] = {}
        self.all_totals: list[Totals] = []
        self.keys_sent = 0
        self.log: list[float] = []
        self.send_at = perf_counter() + SEND_EVERY_S

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Wraps the functions for as long as the block runs."""
        with ExitStack() as undo:

            def wrap(owner: Any, name: str, wrapper_of: Function, *arguments: Any) -> None:
                original = getattr(owner, name)
                if name in vars(owner):
                    undo.callback(setattr, owner, name, vars(owner)[name])
                else:
                    undo.callback(delattr, owner, name)
                setattr(owner, name, functools.wraps(original)(wrapper_of(original, *arguments)))

            undo.callback(self.finish)
            # A model that recurs through a loop now has up to twice the frames.
            undo.callback(sys.setrecursionlimit, sys.getrecursionlimit())
            sys.setrecursionlimit(min(2 * sys.getrecursionlimit(), 2**31 - 1))
            for module, name, members_of, is_weak in AGENT_SETS:
                for loop in LOOPS:
                    if hasattr(agent_set := loaded(module, name), loop):
                        wrap(agent_set, loop, self.counted_loop, loop, members_of, is_weak)
            for collector in filter(None, [loaded(*place) for place in COLLECTORS]):
                wrap(collector, "collect", self.counted_collect)
            for event in dict.fromkeys(filter(None, [loaded(*place) for place in EVENTS])):
                wrap(event, "execute", self.counted_event)
            # Before Mesa 3.5, the step is no event.
            if not hasattr(self.model, "_default_schedule"):
                is_wrapped = hasattr(self.model, "_user_step")
                wrap(*((self.model, "_user_step") if is_wrapped else (type(self.model), "step")), self.counted_step)
            yield

    def totals(self, kind: str, owner: str, name: str, part: str = "") -> Totals:
        """Those of an operation or, with a part, of one class in a loop over several."""
        key = (kind, owner, name, part)
        if (found := self.by_key.get(key)) is None:
            self.by_key[key] = found = [0.0] * 6
            self.all_totals.append(found)
        return found

    def timed(self, totals: Totals, original: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Makes one call. The time of a call inside another of the same operation is counted already."""
        totals[0] += 1.0
        if totals[3]:
            return original(*arguments, **keywords)
        is_short = totals[2] + totals[4] < SHORT_CALL_S * (totals[0] - 1.0)
        totals[3], covered, cpu, start = 1.0, self.covered, 0.0 if is_short else thread_time(), perf_counter()
        try:
            return original(*arguments, **keywords)
        finally:
            wall = perf_counter() - start
            if is_short:
                totals[2] += wall
            else:
                totals[5] += thread_time() - cpu
                totals[4] += wall
            totals[3], self.covered = 0.0, covered + wall

    def census(self, agent_set: Any, members: Any, is_weak: bool) -> dict[type, int]:
        """A set's members by class. The model's own sets need not be gone through."""
        by_class = getattr(self.model, "_agents_by_type", {})
        if agent_set is getattr(self.model, "_all_agents", None):
            if len(by_class) == 1:
                return dict.fromkeys(by_class, len(members))
            sizes = {cls: size for cls, group in by_class.items() if (size := len(group))}
            if sum(sizes.values()) == len(members):
                return sizes
        for cls, group in by_class.items():
            if group is agent_set:
                return {cls: len(members)}
        agents = [reference() for reference in list(members)] if is_weak else list(members)
        classes = list(map(type, agents))
        if classes and classes.count(classes[0]) == len(classes):
            return {classes[0]: len(classes)}
        return collections.Counter(classes)

    def count_members(self, kind: str, name: str, census: dict[type, int]) -> Totals:
        """Adds the agents of one call of a loop, and gives that loop's totals."""
        if len(census) == 1:
            [(cls, size)] = census.items()
            owner = cls.__name__
        else:
            owner, size = "|".join(sorted({cls.__name__ for cls in census})) or "(empty)", sum(census.values())
            for cls, members in census.items():
                self.totals(kind, owner, name, cls.__name__)[1] += members
        totals = self.totals(kind, owner, name)
        totals[1] += size
        return totals

    def counted_loop(counter, original: Function, kind: str, members_of: Function, is_weak: bool) -> Function:
        # The totals of loops over a few agents of one class, by method and class. None is the class of no agents.
        known: dict[str, dict[type | None, Totals]] = {}

        def loop(self: Any, method: Any, *arguments: Any, **keywords: Any) -> Any:
            if not counter.is_on:
                return original(self, method, *arguments, **keywords)
            name = method if type(method) is str else callable_name(method)
            members = members_of(self)
            cls = None
            if members:
                size = len(members)
                if size < FEW_AGENTS:
                    try:
                        for member in members:
                            if cls is None:
                                cls = type(member() if is_weak else member)
                            elif cls is not type(member() if is_weak else member):
                                cls = None
                                break
                    except RuntimeError:
                        # The collector or another thread changed the set.
                        cls = None
                if cls is None:
                    totals = counter.count_members(kind, name, counter.census(self, members, is_weak))
                    return counter.timed(totals, original, (self, method, *arguments), keywords)
            try:
                totals = known[name][cls]
            except KeyError:
                totals = counter.totals(kind, cls.__name__ if cls else "(empty)", name)
                known.setdefault(name, {})[cls] = totals
            totals[0] += 1.0
            if cls is not None:
                totals[1] += size
            # A call without stars takes half the time.
            is_plain = not (arguments or keywords)
            if totals[3]:
                return original(self, method) if is_plain else original(self, method, *arguments, **keywords)
            totals[3], covered, start = 1.0, counter.covered, perf_counter()
            try:
                return original(self, method) if is_plain else original(self, method, *arguments, **keywords)
            finally:
                wall = perf_counter() - start
                totals[2] += wall
                totals[3], counter.covered = 0.0, covered + wall

        return loop

    def counted_collect(self, original: Function) -> Function:
        def collect(collector: Any, *arguments: Any, **keywords: Any) -> Any:
            if not self.is_on:
                return original(collector, *arguments, **keywords)
            totals = self.totals("collect", type(collector).__name__, "collect")
            return self.timed(totals, original, (collector, *arguments), keywords)

        return collect

    def counted_event(self, original: Function) -> Function:
        stepper = getattr(self.model, "_default_schedule", self)
        step = self.counted_step(original)

        def execute(event: Any) -> Any:
            callback = None if event.fn is None else event.fn()
            if getattr(callback, "__self__", None) is stepper:
                return step(event)
            if callback is None or not self.is_on:
                return original(event)
            totals = self.totals("event", "", callable_name(callback))
            totals[0] += 1.0
            if totals[3]:
                return original(event)
            totals[3], covered, start = 1.0, self.covered, perf_counter()
            try:
                return original(event)
            finally:
                wall = perf_counter() - start
                totals[2] += wall
                totals[3], self.covered = 0.0, covered + wall

        return execute

    def counted_step(self, original: Function) -> Function:
        model, cls = self.model, type(self.model)
        clock = next((name for name in ("time", "_time", "steps") if hasattr(model, name)), "")

        def step(*arguments: Any, **keywords: Any) -> Any:
            if arguments and arguments[0] is not model and isinstance(arguments[0], cls):
                return original(*arguments, **keywords)
            agents, created = self.close_step()
            self.is_on = self.steps % self.sample_every == 0
            self.steps += 1
            if not self.is_on:
                return original(*arguments, **keywords)
            time = getattr(model, clock, None)
            time = time if isinstance(time, (float, int)) else NOT_A_NUMBER
            self.covered, cpu, start = 0.0, thread_time(), perf_counter()
            try:
                return original(*arguments, **keywords)
            finally:
                wall = perf_counter() - start
                self.step = (self.steps, time, agents, created, wall, thread_time() - cpu, self.covered)

        return step

    def close_step(self) -> tuple[float, float]:
        """Logs the last step, with the events since. Gives the population now, and the next agent's number."""
        try:
            agents = float(len(self.model.agents))
        except (AttributeError, TypeError):
            agents = NOT_A_NUMBER
        created = getattr(self.model, "agent_id_counter", None) or next_mesa_id(self.model)
        if self.step:
            log = self.log
            log += self.step
            log += (agents, created, self.covered, len(self.all_totals))
            for totals in self.all_totals:
                log += totals
            self.step = ()
            if len(log) > SEND_NUMBERS or perf_counter() > self.send_at:
                self.send()
        return agents, created

    def send(self) -> None:
        keys, log = list(self.by_key)[self.keys_sent :], self.log
        self.keys_sent, self.log, self.send_at = self.keys_sent + len(keys), [], perf_counter() + SEND_EVERY_S
        self.channel.send({"type": "counts", "operations": keys}, log)

    def finish(self) -> None:
        self.is_on = False
        self.close_step()
        self.send()
