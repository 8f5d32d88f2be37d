"""The backlog's indexes: they find what a plain scan finds, for work that does not grow with the tree's width."""

import math
import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pytest

from gatekeeper.core.backlog import index, search
from gatekeeper.core.backlog.backlog import Backlog
from gatekeeper.core.backlog.branch import Branch
from gatekeeper.core.model.records import QueueSpec
from gatekeeper.core.rules import admission, fairness, fit, thresholds
from gatekeeper.core.rules.rule import Context
from gatekeeper.core.workloads import charges
from tests.core.world import MINUTE, World, claim, flavors, milli, pinned

HALF_LIFE = 10 * MINUTE
#: The present's part of a share that is blended with past use.
PRESENT = 0.2
#: By what factor a turn may be wrong. That of a queue or user that holds nothing is worked out in steps of 1/64 of
#: a half-life, and any other is only rounded.
IDLE_ERROR, ROUNDING_ERROR = 2 ** (1 / 64), 1 + 1e-5


@dataclass
class Use:
    """What a queue, or one of its users, has held since some time, and its average at that time."""

    since: float = 0
    held: dict = field(default_factory=dict)
    average: dict = field(default_factory=dict)

    def left(self, now):
        return 2 ** ((self.since - now) / HALF_LIFE)

    def average_at(self, now):
        left, keys = self.left(now), {*self.held, *self.average}
        return {key: left * self.average.get(key, 0) + (1 - left) * self.held.get(key, 0) for key in keys}


class Sharing(World):
    """A world that keeps its own average of what each queue and user has held, and works out their turns from it."""

    def __init__(self):
        super().__init__()
        #: By a queue's name and a user, or `None` for all of the queue.
        self._uses = defaultdict(Use)
        #: The queues that have a half-life, and the specs that this was worked out from.
        self.with_a_past, self._known_specs = set(), {}

    def decide(self):
        if self.specs != self._known_specs:
            self._follow_half_lives()
        released = super().decide()
        accounts = self.engine.ledger.accounts.values()
        held = {(it.queue.name, who): it.charged_to(who) for it in accounts for who in (None, *it.principals)}
        for holder in {*held, *self._uses}:
            if (use := self._uses[holder]).held != (amounts := held.get(holder, {})):
                self._uses[holder] = Use(self.now, dict(amounts), use.average_at(self.now))
        return released

    def _follow_half_lives(self):
        def half_life(name):
            own = self.specs[name].usage_half_life if name else 0
            return half_life(name.rpartition(".")[0]) if own is None else own

        before, self.with_a_past = self.with_a_past, set(filter(half_life, self.specs))
        self._known_specs = dict(self.specs)
        for name in sorted(before - self.with_a_past):
            # The controller asks for each past now and then, which drops one that no longer counts.
            self.engine.past(self.engine.tree.queues[name], self.now)
        for name in sorted(self.with_a_past - before):
            self._uses |= {holder: Use(self.now, use.held) for holder, use in self._uses.items() if holder[0] == name}

    def turn(self, account, user, level):
        """Whether a queue or a leaf's user holds anything, its share of a level, and the least that passes for that."""

        def share(amounts):
            return max((amounts.get(key, 0) / most for key, most in level.queue.capacity.items()), default=0)

        def blend(average):
            past = share(average) if name in self.with_a_past else present
            return (PRESENT * present + (1 - PRESENT) * past) / (1 if user else self.specs[name].weight)

        name, held = account.queue.name, account.charged_to(user)
        use, present = self._uses[name, user], share(held)
        exact = blend(use.average_at(self.now))
        least = exact / (ROUNDING_ERROR if present else IDLE_ERROR)
        return present > 0, exact, least


def scan(world, backlog, passes, is_owed, level, found):
    """The first request under a level that passes, by the rules alone.

    Where turns under a half-life are too close to tell apart, it sides with `found`, the request that a search gave.
    """
    favoured = found.application.account.path if found else ()

    def place(request):
        if level.queue.name not in world.with_a_past:
            return request.rank
        principals = request.principals
        holds, share, least = world.turn(level, next(it for it in principals if it.kind == "user"), level)
        is_favoured = level in favoured and principals == found.principals
        return -request.pod.priority, holds, least if is_favoured else share, request.rank

    def turn(child):
        if world.with_a_past.isdisjoint(it.name for it in (level.queue, *level.queue.children.values())):
            return fairness.turn(child, 0)
        holds, share, least = world.turn(child, None, level)
        return holds, least if child in favoured else share, child.unserved_since, child.queue.name

    if own := [request for request in backlog.requests.get(level, ()) if request.in_line and passes(request)]:
        return min(own, key=place)
    children = {child for leaf in backlog.requests for child in leaf.path if child.parent is level}
    firsts = [(child, scan(world, backlog, passes, is_owed, child, found)) for child in sorted(children, key=turn)]
    firsts = [(child, request) for child, request in firsts if request]
    owed = [request for child, request in firsts if is_owed(child, request)]
    return next(iter(owed + [request for _, request in firsts]), None)


@pytest.fixture
def world():
    return Sharing()


@pytest.fixture
def checked(monkeypatch, world):
    """Compares every search with a scan, in indexes so small that they are deep and searches are often cut short."""
    monkeypatch.setattr(index, "_FAN_OUT", 4)
    monkeypatch.setattr(search, "_TESTS_AT_ONCE", 1)
    first, first_short, seen = Backlog.first, Backlog.first_short, Counter()
    may_be_short = Branch.may_be_short

    def given(request, context):
        return charges.given(request, fit.choose(request, context))

    def checked_first(backlog, *arguments):
        found = first(backlog, *arguments)
        if not found and backlog.has_work:
            seen["unfinished"] += 1
            seen["in a row"] += 1
            assert seen["in a row"] < 1000, "an unfinished search gets no further"
        elif leaf := next(iter(backlog.requests), None):
            assert found is scan(
                world,
                backlog,
                lambda request: admission.check(request, backlog.context) is None,
                lambda child, request: fairness.until_owed(child, given(request, backlog.context)) is None,
                leaf.path[-1],
                found,
            )
            seen["in a row"] = 0
            seen["found"] += bool(found)
            seen["saving"] += bool(backlog.savings.levels)
        return found

    def may_save(request):
        refusal = admission.check(request, Context(world.engine.tree, world.now))
        saves = request.application.account.queue.backfill_for < math.inf
        return saves and (refusal is None or refusal.reason == "QuotaExceeded")

    def checked_first_short(backlog, level, free, amounts):
        seen["shortages asked"] += 1
        assert seen["shortages asked"] < 100_000, "an unfinished review gets no further"
        found = first_short(backlog, level, free, amounts)
        for key, left in free.items():
            assert found.get(key) is scan(
                world,
                backlog,
                lambda request, k=key, n=left: charges.amounts(request, level).get(k, 0) > n and may_save(request),
                lambda child, request, key=key: fairness.within_guarantee(child, key),
                level,
                found.get(key),
            )
        return found

    def checked_may_be_short(branch):
        found, charged = may_be_short(branch), branch.account.charged
        short = any(branch.largest.get(name, 0) > n - charged.get(k, 0) for k, name, n in branch.account.queue.limited)
        assert found == short or branch.principal
        return found

    monkeypatch.setattr(Branch, "may_be_short", checked_may_be_short)
    monkeypatch.setattr(Backlog, "first", checked_first)
    monkeypatch.setattr(Backlog, "first_short", checked_first_short)
    return seen


@pytest.mark.parametrize("every_feature", [False, True])
@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", "6"))))
def test_a_search_finds_what_a_scan_finds(checked, world, seed, every_feature):
    dice = random.Random(seed)
    leaves = [f"{parent}q{n}" for parent in ("", "team.") for n in range(dice.choice([1, 6]))]

    def amounts(low, high, chance):
        return {resource: dice.randint(low, high) for resource in ("cpu", "gpu") if dice.random() < chance}

    def by_flavor(low, high, chance):
        return {f"gpu__{name}": dice.randint(low, high) for name in "abc" if every_feature and dice.random() < chance}

    def features():
        return {
            "flavors": flavors(" ".join(dice.sample("abc", 3)), "gpu"),
            "any_flavor": dice.random() < 0.3,
            "surge": milli(amounts(1, 4, 0.3)),
            "weight": dice.randint(1, 3),
            "usage_half_life": dice.choice([None, None, 0, HALF_LIFE]),
        }

    def configure(name):
        world.queue(
            name,
            max=(amounts(20, 40, 1) | by_flavor(4, 12, 1))
            if name == "root"
            else amounts(8, 25, 0.3) | by_flavor(2, 8, 0.2),
            guaranteed=amounts(1, 12, 0.3) | by_flavor(1, 4, 0.2),
            **(features() if every_feature else {}),
            backfill_for=dice.choice([None, None, 0, MINUTE]),
            user_limits={"*": milli(amounts(6, 15, 0.3))},
            group_limits={"g": milli(amounts(8, 20, 0.3))},
        )

    def add(number):
        owner = {"user": dice.choice(["", "u", "v", "w"]), "group": dice.choice(["", "g"])}
        pod = owner | {"priority": int(dice.random() < 0.1)}
        if every_feature:
            pod |= pinned(dice.choice("abc")) if dice.random() < 0.3 else {}
            pod |= {"claims": (claim(f"c{number % 3}", gpu=2),)} if dice.random() < 0.2 else {}
        if every_feature and dice.random() < 0.3:
            pod |= {"serving": True, "deployment": "d", "revision": str(number // 40)}
            world.add(f"p{number}", dice.choice(leaves[:2]), app="d", pod=pod, **amounts(1, 4, 0.8))
        elif dice.random() < 0.1:
            names = f"p{number}a p{number}b p{number}c"
            world.add(names, dice.choice(leaves), app=f"a{number}", size=2, pod=pod, **amounts(1, 4, 0.8))
        else:
            world.add(f"p{number}", dice.choice(leaves), pod=pod, **amounts(1, 8, 0.8))

    for name in ["root", "team", *leaves]:
        configure(name)
    for number in range(50):
        add(number)
    for number in range(50, 130):
        roll, running = dice.random(), [name for name, pod in world.pods.items() if not pod.gated]
        if roll < 0.5 and running:
            world.end(dice.choice(running), succeeded=dice.random() < 0.7)
        elif roll < 0.85:
            add(number)
            world.decide()
        elif roll < 0.95:
            world.wait(dice.choice([1, 6, 16]) * MINUTE)
        else:
            configure(dice.choice(["root", "team", *leaves]))
    assert min(checked["found"], checked["unfinished"], checked["saving"]) >= 10


def siblings(world, count, **guaranteed):
    world.queue("root", max={"cpu": 100_000, "gpu": 20})
    each = {resource: amount / count for resource, amount in guaranteed.items()}
    specs = [QueueSpec(f"root.q{n}", guaranteed=milli(each)) for n in range(count)]
    world.engine.configure({spec.name: spec for spec in specs})
    return lambda n: (f"q{n % count}", {})


def users(world, count):
    world.queue("q", max={"gpu": 20}, user_limits={"*": milli({"gpu": 3})})
    return lambda n: ("q", {"user": f"u{n % count}"})


WIDTHS = {
    "siblings": (20, 2000, siblings),
    "siblings below a guarantee of what is scarce": (20, 2000, lambda *args: siblings(*args, gpu=20)),
    "siblings below a guarantee of what is plentiful": (20, 2000, lambda *args: siblings(*args, cpu=100_000)),
    "users": (10, 1000, users),
}


@pytest.mark.parametrize("scenario", WIDTHS)
def test_an_event_asks_the_rules_no_more_often_in_a_wide_tree(monkeypatch, scenario):
    narrow, wide, build = WIDTHS[scenario]
    asked = Counter()

    def count(module, name):
        rule = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args: asked.update([name]) or rule(*args))

    for rule in (
        (admission, "check"),
        (thresholds, "waits_for"),
        (fairness, "until_owed"),
        (fairness, "below_guarantee"),
    ):
        count(*rule)

    def work(width):
        world = World()
        whose = build(world, width)
        for n in range(2000):
            queue, pod = whose(n)
            world.add(f"p{n}", queue, pod=pod, cpu=1, gpu=1)
        running = world.decide().split() + world.wait(6 * MINUTE).split()
        each = []
        for _ in range(41):
            asked.clear()
            running.append(world.end(running.pop(0)))
            each.append(asked.total())
        # The median, since the first searches learn their thresholds.
        return sorted(each)[20]

    assert 0 < work(wide) <= 2 * work(narrow)
