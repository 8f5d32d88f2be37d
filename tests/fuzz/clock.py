"""One virtual time, and an event loop for each process that lives in it."""

import asyncio
import heapq
import itertools
from collections import deque

#: A day ends in this time zone so many seconds after the start.
TIME_ZONE, MIDNIGHT = "America/Los_Angeles", 120
EPOCH = 1_800_000_000 - MIDNIGHT
#: What a turn of an event loop takes, so that one that never waits still sees time pass.
TURN = 0.0001


class Clock:
    def __init__(self):
        self.now = 0.0
        self._agenda = []
        self._order = itertools.count()
        #: The loop whose turn it is.
        self.loop = None

    def at(self, when, action, *arguments):
        heapq.heappush(self._agenda, (when, next(self._order), action, arguments))

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action, arguments))

    def advance(self, seconds):
        until, agenda = self.now + seconds, self._agenda
        while agenda and agenda[0][0] <= until:
            when, _, action, arguments = heapq.heappop(agenda)
            if when > self.now:
                self.now = when
            action(*arguments)
        self.now = max(self.now, until)

    # In place of the functions of `time`.

    def monotonic(self):
        self.now += self.loop.reading
        return self.loop.time()

    def time(self):
        return EPOCH + self.now + self.loop.skew


class Loop(asyncio.AbstractEventLoop):
    """A process's. Its two clocks agree with nobody else's, and it can be frozen between two turns."""

    def __init__(self, clock, random):
        self._clock = clock
        self._origin, self._rate = random.uniform(100, 10_000), random.uniform(0.999, 1.001)
        self.skew = random.uniform(-0.2, 0.2)
        #: What passes between two readings of the time. On a slow machine, work that is done in slices is cut short.
        self.reading = random.choice((0, 0, 0, 0.0005))
        self.signals = {}
        self._ready = deque()
        self._tasks = {}
        self._has_turn = False
        self.frozen = self._dead = False

    def time(self):
        return self._origin + self._clock.now * self._rate

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append(handle := asyncio.Handle(callback, arguments, self, context))
        if not self._has_turn:
            self._has_turn = True
            self._clock.after(TURN, self._turn)
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        handle = asyncio.TimerHandle(when, callback, arguments, self, context)
        self._clock.at((when - self._origin) / self._rate, self._expire, handle)
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.time() + delay, callback, *arguments, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        task = asyncio.Task(coroutine, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def run_in_executor(self, executor, function):
        future = self.create_future()
        self.call_later(0.001, lambda: future.done() or future.set_result(function()))
        return future

    def add_signal_handler(self, number, callback):
        self.signals[number] = callback

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        if not self._dead:
            raise AssertionError(context["message"]) from context.get("exception")

    def thaw(self):
        self.frozen = False
        self._turn()

    def kill(self):
        """Its tasks unwind at once, so that none is left for the garbage collector to run at a time of its own."""
        self._dead, self.frozen = True, False
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            self._turn()

    def _timer_handle_cancelled(self, handle):
        pass

    def _expire(self, handle):
        if not (handle.cancelled() or self._dead):
            self._ready.append(handle)
            if not self._has_turn:
                self._turn()

    def _turn(self):
        ready, self._has_turn = self._ready, True
        if self.frozen:
            return
        self._clock.loop = self
        asyncio._set_running_loop(self)
        try:
            for _ in range(len(ready)):
                if not (handle := ready.popleft()).cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(None)
        if ready:
            self._clock.after(TURN, self._turn)
        else:
            self._has_turn = False
