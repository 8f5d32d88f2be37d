"""A seeded working day of three teams' Jobs, and the account of what became of each. All times are in minutes."""

import random
from collections import Counter
from typing import NamedTuple

#: The part of the day at which each team submits the most. So each borrows at one time, and lends at another.
TEAMS = {"early": 0.0, "noon": 0.35, "late": 0.7}
#: The part of the day after which nothing more is submitted.
LAST_ARRIVAL = 0.8
#: The day's work, as a part of what the quota could do in the whole day.
LOAD = 0.8
#: How often a Job has each number of pods. Each pod has one GPU.
SIZES = {1: 70, 2: 15, 4: 15}
#: A Job that is stopped goes on from its last checkpoint.
CHECKPOINT_EVERY = 15


class Job(NamedTuple):
    name: str
    team: str
    arrives: float
    pods: int
    lasts: float
    deadline: int | None
    backoff_limit: int


def draw(seed, minutes, gpus):
    """The day's Jobs, in order of arrival. A deadline leaves room for twice the work, and half an hour."""
    dice, jobs, work = random.Random(seed), [], 0
    while work < LOAD * gpus * minutes:
        team, (pods,) = dice.choice(list(TEAMS)), dice.choices(list(SIZES), SIZES.values())
        arrives = minutes * dice.triangular(0, LAST_ARRIVAL, TEAMS[team])
        lasts = dice.uniform(30, 150) if pods == 1 else dice.uniform(60, 180)
        deadline = round(2 * lasts + 30) if dice.random() < 0.25 else None
        jobs.append(Job(f"{team}-{len(jobs)}", team, arrives, pods, lasts, deadline, dice.choice((0, 6))))
        work += pods * lasts
    return sorted(jobs, key=lambda job: job.arrives)


class Account:
    """One Job under one product. It makes progress only while all of its pods run."""

    def __init__(self, job):
        self.job, self.progress, self.stops, self.is_whole = job, 0.0, 0, False
        self.started = self.finished = None
        #: GPU-minutes: `lost` to a stop, and `stranded` in pods that ran while others of their gang did not.
        self.wasted = Counter()

    def advance(self, running, now, minutes):
        """Count the `minutes` up to `now`, in which that many of its pods ran."""
        if self.finished is not None:
            return
        was_whole, self.is_whole = self.is_whole, running >= self.job.pods
        if self.is_whole:
            self.started = now - minutes if self.started is None else self.started
            self.progress += minutes
            self.finished = now if self.progress >= self.job.lasts else None
            return
        self.wasted["stranded"] += running * minutes
        if was_whole:
            self.progress, lost = self.progress // CHECKPOINT_EVERY * CHECKPOINT_EVERY, self.progress % CHECKPOINT_EVERY
            self.wasted["lost"] += lost * self.job.pods
            self.stops += 1

    def fail(self):
        self.wasted["lost"] += self.useful
        self.progress, self.finished = 0.0, None

    @property
    def useful(self):
        return self.progress * self.job.pods

    def wait(self, end):
        """Until all of its pods first ran. For a Job that never started, until the day's end."""
        return (end if self.started is None else self.started) - self.job.arrives
