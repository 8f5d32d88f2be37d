"""Draws small clusters in which queues contend for several resources and flavors, and shrinks those that fail."""

import itertools
import random
from dataclasses import dataclass, field, replace

from tests.core.eviction.model import App, Queue, charge, path

POOLS = ("l4", "h100")
TREES = (
    ("root.a", "root.b"),
    ("root.a", "root.b", "root.c"),
    ("root.a.x", "root.a.y", "root.b"),
    ("root.a.x", "root.a.y", "root.b.x", "root.b.y"),
)


@dataclass(frozen=True)
class History:
    seed: int
    queues: dict
    #: In order of time: (second, `create`, `drain` or `finish`, application).
    events: tuple
    #: `First` or `Any`, or empty for a cluster with no flavors.
    choice: str = ""
    saves_up: bool = False
    node: dict = field(default_factory=lambda: {"cpu": 6, "memory": 6, "gpu": 2})
    #: The chance that the leader restarts: at each step of a decision, and ten times that after each eviction write.
    restarts: float = 0
    #: Whether time passes between an eviction's writes.
    slow_writes: bool = False


def draw(seed):
    rng = random.Random(seed)
    leaves, choice = rng.choice(TREES), rng.choice(["", "First", "First", "Any"])
    style = rng.choice(["mixed", "mixed", "a resource each", "one flavor"])
    choice = choice or "First" * (style == "one flavor")
    leaves = TREES[1] if style == "a resource each" and len(leaves) < 3 else leaves
    queues, events, at = _draw_queues(rng, leaves, choice), [], 0
    if style != "mixed":
        queues = _with_rival_guarantees(rng, queues, leaves, style)
    for index in range(rng.randint(5, 8)):
        # The first applications are large and fill the cluster. Most later ones have a guarantee to claim.
        apps = [_draw_app(rng, f"w{index}", rng.choice(leaves), choice, index == 0) for _ in range(4)]
        largest = max(apps, key=lambda app: app.replicas * sum(app.size.values()))
        app = largest if index < 2 else next((app for app in apps if _has_a_claim(app, queues)), apps[0])
        if style != "mixed" and index < len(leaves):
            app = _as_rival(rng, app, leaves[index], style)
        events.append((at, "create", app))
        if rng.random() < 0.3:
            events.append((at + rng.randint(1, 120), rng.choice(["drain", "drain", "finish"]), app))
        at += rng.choice([0, 1, 5, 20, 70])
    node = {"cpu": rng.choice([4, 6]), "memory": rng.choice([4, 8]), "gpu": rng.choice([2, 2, 4])}
    events, restarts = tuple(sorted(events, key=lambda event: event[0])), rng.choice([0, 0.005, 0.03])
    return History(seed, queues, events, choice, rng.random() < 0.3, node, restarts, rng.random() < 0.4)


def _with_rival_guarantees(rng, queues, leaves, style):
    """Guarantees that invite loops: all of a different resource for each leaf, or a share of the last flavor."""
    most, keys = {"cpu": 5, "memory": 5, "gpu": 4}, rng.sample(["cpu", "memory", "gpu"], 3)
    if style == "one flavor":
        most |= {"cpu": 12, "memory": 12} | {f"gpu@{pool}": rng.randint(3, 4) for pool in POOLS}
    queues = queues | {"root": Queue(most)}
    for leaf, key in zip(leaves, itertools.cycle(keys)):
        guaranteed = {f"gpu@{POOLS[-1]}": 2} if style == "one flavor" else {key: most[key]}
        queues[leaf] = replace(queues[leaf], max={}, guaranteed=guaranteed)
    return queues


def _as_rival(rng, app, queue, style):
    size, replicas = {"cpu": 1, "gpu": 1}, rng.randint(1, 4)
    if style == "a resource each":
        size, replicas = {"cpu": rng.choice([1, 3]), "memory": rng.choice([1, 3]), "gpu": rng.choice([1, 2])}, 1
        size = {key: size[key] for key in rng.sample(list(size), rng.choice([2, 3]))}
    return replace(app, queue=queue, size=size, replicas=replicas, minimum=0, reserve=None, wish=())


def _has_a_claim(app, queues):
    uses = charge(app.size, app.wish or POOLS, app.minimum or 1)
    guarantees = ([(key, n) for key, n in queues[it].guaranteed.items() if uses[key]] for it in path(app.queue))
    return any(each and all(uses[key] <= n for key, n in each) for each in guarantees)


def _draw_queues(rng, leaves, choice):
    most = {"cpu": rng.randint(6, 12), "memory": rng.randint(6, 12), "gpu": rng.randint(3, 6)}
    most |= {f"gpu@{pool}": rng.randint(2, 4) for pool in POOLS if choice}
    queues, observer = {"root": Queue(most)}, rng.choice(leaves) if rng.random() < 0.1 else None
    for level in sorted({level for leaf in leaves for level in path(leaf)[1:]}):
        keys = rng.sample(list(most), rng.choice([0, 1, 1, 1, 1, 1, 2, 2, 3]))
        guaranteed = {key: rng.randint(most[key] // 2, most[key]) for key in keys}
        limited = rng.sample(list(most), rng.choice([0, 0, 0, 1]))
        own = {key: rng.randint(max(guaranteed.get(key, 0), 2), most[key]) for key in limited}
        rules = rng.random() < 0.92, rng.random() < 0.4, rng.choice([0, 0, 30])
        queues[level] = Queue(own, guaranteed, *rules, observes=level == observer)
    return queues


def _draw_app(rng, name, queue, choice, is_first):
    size = {"cpu": rng.choice([1, 1, 2, 3]), "memory": rng.choice([0, 1, 2, 3]), "gpu": rng.choice([0, 1, 1, 2])}
    size = {key: amount for key, amount in size.items() if amount}
    kind = rng.choice(["deployment"] * 6 + ["job"] * 4 + ["tolerant job"] * 3 + ["other"] * 5 + ["gated job"])
    replicas, minimum, reserve = rng.randint(1, 4), 0, None
    if kind == "other" or (kind != "deployment" and rng.random() < 0.4):
        minimum = rng.choice([2, 2, 3])
        replicas = minimum + (0 if kind.endswith("job") else rng.choice([0, 1, 2]))
        size = {key: rng.choice([1, 1, min(amount, 2)]) for key, amount in size.items()}
    if kind == "other" and rng.random() < 0.4:
        reserve = {key: amount * minimum for key, amount in size.items()}
        if size.get("memory", 0) > 1:
            reserve["memory"] += rng.randint(0, 1)
    return App(
        *(name, queue, kind, size, replicas, minimum, reserve),
        priority=rng.choice([0, 0, 1, 2]),
        wish=(rng.choice(POOLS),) if choice and "gpu" in size and rng.random() < 0.2 else (),
        budget=rng.choice([None] * 9 + [0, 1, 3]),
        bypasses=is_first and not reserve and rng.random() < 0.2,
        binds_in=rng.choice([0, 0, 2, 15]),
        stops_in=rng.choice([0, 3, 3, 30]),
    )


def shrink(history, fails):
    """A history that still `fails`, and that no single simplification leaves failing."""
    while smaller := next(filter(fails, _simpler(history)), None):
        history = smaller
    return history


def _simpler(history):
    events = history.events
    for event in events:
        is_creation = event[1] == "create"
        kept = (it for it in events if it is not event and not (is_creation and it[2] is event[2]))
        yield replace(history, events=tuple(kept))
    yield from _plainer(history, restarts=0, slow_writes=False, saves_up=False, choice="")
    for name, queue in history.queues.items():
        options = list(_plainer(queue, when_outranked=False, min_runtime=0, observes=False, when_borrowing=True))
        options += [*_without_a_key(queue, "max"), *_without_a_key(queue, "guaranteed")]
        yield from (replace(history, queues=history.queues | {name: option}) for option in options)
    for app in (app for _, action, app in events if action == "create"):
        options = list(_plainer(app, priority=0, wish=(), budget=None, bypasses=False, binds_in=0, stops_in=0))
        options += _plainer(app, minimum=0, reserve=None) if not app.reserve else _plainer(app, reserve=None)
        options += _plainer(app, replicas=max(app.replicas - 1, app.minimum, 1), kind="other")
        options += _without_a_key(app, "size") if len(app.size) > 1 and not app.reserve else []
        for option in options:
            yield replace(history, events=tuple((at, do, option if it is app else it) for at, do, it in events))


def _plainer(record, **plain):
    return (replace(record, **{name: value}) for name, value in plain.items() if getattr(record, name) != value)


def _without_a_key(record, name):
    amounts = getattr(record, name)
    return [replace(record, **{name: {key: n for key, n in amounts.items() if key != gone}}) for gone in amounts]
