"""Writes a queue's past use to `status.history`, and reads it back for the next leader."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from itertools import takewhile
from typing import Annotated, Any

import msgspec

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import Past
from gatekeeper.core.model.resources import Key, add
from gatekeeper.core.quota.ledger import MOST_USERS
from gatekeeper.sources.pods.pods import timestamp
from gatekeeper.sources.protocols import Clock, Steps
from gatekeeper.sources.queues.queues import Stored
from gatekeeper.sources.queues.quotaqueue import path_of
from gatekeeper.sources.queues.stored_amounts import StoredAmounts, to_store

#: How many seconds the last leader's clock may have been ahead of ours.
SKEW = 10.0

Json = dict[str, Any]


class _History(StoredAmounts, kw_only=True):
    at: Annotated[datetime, msgspec.Meta(tz=True)]
    users: Annotated[dict[str, StoredAmounts], msgspec.Meta(max_length=MOST_USERS)] = {}  # noqa: RUF012


class _Status(msgspec.Struct):
    history: _History


def history_of(past: Past) -> Json:
    users = {user: to_store(amounts) for user, amounts in past.users.items()}
    return {"at": timestamp(past.at), **to_store(past.amounts), **({"users": users} if users else {})}


def past_of(status: Any, now: float) -> Past | None:
    """The past use stored in a queue's status. `None` if `status.history` is missing, malformed or from the future."""
    try:
        history = msgspec.convert(status, _Status).history
        users = {user: held.read() for user, held in history.users.items()}
        at = history.at.timestamp()
        return Past(min(at, now), history.read(), users) if at <= now + SKEW else None
    except (msgspec.ValidationError, ValueError):
        return None


def recall(engine: Engine, stored: Mapping[str, Stored], clock: Clock) -> Steps:
    """Give the engine every queue's stored past use. Call once the engine has every pod."""
    implied = defaultdict[str, dict[Key, int]](dict)
    for name, each in list(stored.items()):
        if (past := past_of(each.status, clock())) and (queue := engine.tree.queues.get(path_of(name))):
            engine.remember(queue.name, past, clock())
            # An ancestor with no object has no status. Its past is the sum of its children's.
            if latest := engine.past(queue, clock()):
                for level in takewhile(lambda level: level.spec is None, queue.ancestors):
                    add(implied[level.name], latest.amounts)
        yield None
    for name, amounts in implied.items():
        engine.remember(name, Past(clock(), amounts, {}), clock())
