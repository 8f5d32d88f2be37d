"""The states of a pod and of a gang. The code changes a state only by the tables `POD` and `GANG`.

An event that a state's row does not list cannot happen in that state, and is a KeyError.
"""

from enum import StrEnum


class PodState(StrEnum):
    WAITING = "Waiting"  # Gated and not charged. In every other state it is charged.
    ASSUMED = "Assumed"  # Its release is decided, and nothing has been written.
    SENT = "Sent"  # A write of its release may have been applied.
    RELEASED = "Released"  # It has been seen without our gate.
    EVICTING = "Evicting"  # It is counted on to end, and to leave nothing behind for a replacement.


class PodEvent(StrEnum):
    DECIDED = "decided"
    CONFIRMED = "confirmed"  # The decision still stood when its write's turn came.
    TAKEN_BACK = "taken back"  # The decision no longer stood, or the write was certainly refused.
    SEEN_UNGATED = "seen ungated"  # By our write, an earlier leader's or a person's; or it never had the gate.
    CHOSEN = "chosen"  # As a victim.
    SPARED = "spared"  # It is no longer needed, or its eviction was refused.


POD = {
    PodState.WAITING: {PodEvent.DECIDED: PodState.ASSUMED, PodEvent.SEEN_UNGATED: PodState.RELEASED},
    PodState.ASSUMED: {
        PodEvent.CONFIRMED: PodState.SENT,
        PodEvent.TAKEN_BACK: PodState.WAITING,
        PodEvent.SEEN_UNGATED: PodState.RELEASED,
    },
    PodState.SENT: {PodEvent.TAKEN_BACK: PodState.WAITING, PodEvent.SEEN_UNGATED: PodState.RELEASED},
    PodState.RELEASED: {PodEvent.SEEN_UNGATED: PodState.RELEASED, PodEvent.CHOSEN: PodState.EVICTING},
    PodState.EVICTING: {PodEvent.SEEN_UNGATED: PodState.EVICTING, PodEvent.SPARED: PodState.RELEASED},
}


class Ending(StrEnum):
    """How a pod leaves, from any state."""

    SUCCEEDED = "Succeeded"  # Nothing will come in its place, as also when it moves to another application.
    LOST = "Lost"  # It failed or was deleted, so a replacement may come.
    EVICTED = "Evicted"  # It was a victim. Its replacement queues afresh.


class GangState(StrEnum):
    FORMING = "Forming"  # It asks for its whole minimum as one request, and has no reservation.
    RESERVED = "Reserved"  # It has its reservation, and its Job has been resumed but has made no pod yet.
    ADMITTED = "Admitted"  # It has a reservation, and its members ask one by one.
    GROWING = "Growing"  # It keeps what it has, and asks as one request for all that its minimum has grown by.
    EVICTING = "Evicting"  # It goes whole. It has no reservation, and asks for nothing until its victims have gone.


class GangEvent(StrEnum):
    ADMITTED = "admitted"  # By us, or by an earlier leader, as a released member shows.
    RESUMED = "resumed"  # Its admission released a Workload, whose Job now runs.
    GREW = "grew"  # A member waits, and the minimum is more than it was admitted with.
    SUFFICES = "suffices"  # No member waits, or the minimum has not grown.
    EMPTIED = "emptied"  # Its admission was taken back, or it does not outlast its last released member.
    CHOSEN = "chosen"  # As a victim. It is emptied once all its victims have gone, or been spared.


GANG = {
    GangState.FORMING: {GangEvent.ADMITTED: GangState.ADMITTED, GangEvent.CHOSEN: GangState.EVICTING},
    GangState.RESERVED: {
        GangEvent.GREW: GangState.GROWING,
        GangEvent.SUFFICES: GangState.ADMITTED,
        GangEvent.EMPTIED: GangState.FORMING,
        GangEvent.CHOSEN: GangState.EVICTING,
    },
    GangState.ADMITTED: {
        GangEvent.RESUMED: GangState.RESERVED,
        GangEvent.GREW: GangState.GROWING,
        GangEvent.SUFFICES: GangState.ADMITTED,
        GangEvent.EMPTIED: GangState.FORMING,
        GangEvent.CHOSEN: GangState.EVICTING,
    },
    GangState.GROWING: {
        GangEvent.ADMITTED: GangState.ADMITTED,
        GangEvent.GREW: GangState.GROWING,
        GangEvent.SUFFICES: GangState.ADMITTED,
        GangEvent.EMPTIED: GangState.FORMING,
        GangEvent.CHOSEN: GangState.EVICTING,
    },
    GangState.EVICTING: {GangEvent.EMPTIED: GangState.FORMING, GangEvent.CHOSEN: GangState.EVICTING},
}
