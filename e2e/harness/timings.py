"""The product's timings that a test may shorten. Every other replica keeps the shipped ones."""

TIMINGS = {
    "after_a_refusal": "gatekeeper.core.landing.provisions.AFTER_A_REFUSAL",
    "by_hand_patience": "gatekeeper.sources.jobs.suspending.BY_HAND_PATIENCE",
    "deletions_quiet": "gatekeeper.sources.queues.deletions.QUIET",
    "discovery_interval": "gatekeeper.sources.sync.mirror.DISCOVERY_INTERVAL",
    "events_kept_for": "gatekeeper.controller.events.KEPT_FOR",
    "eviction_right_every": "gatekeeper.controller.evictor.RIGHT_EVERY",
    "eviction_timeout": "gatekeeper.kube.eviction.TIMEOUT",
    "failing_after": "gatekeeper.controller.releaser.FAILING_AFTER",
    "first_back_off": "gatekeeper.core.roster.back_offs.FIRST_PAUSE",
    "lease_duration": "gatekeeper.kube.lease.DURATION",
    "longer_release_timeouts": "gatekeeper.kube.release.LONGER_TIMEOUTS",
    "longest_back_off": "gatekeeper.core.roster.back_offs.LONGEST_PAUSE",
    "pods_come_within": "gatekeeper.core.workloads.application.PODS_COME_WITHIN",
    "provisions_linger": "gatekeeper.controller.provisioner.LINGER",
    "quota_comes_soon": "gatekeeper.core.eviction.coming.SOON",
    "release_timeout": "gatekeeper.kube.release.TIMEOUT",
    "renew_every": "gatekeeper.kube.lease.RENEW_EVERY",
    "reprieve": "gatekeeper.core.landing.letting_go.REPRIEVE",
    "saving_patience": "gatekeeper.core.rules.saving.PATIENCE",
    "sold_out_for": "gatekeeper.core.roster.back_offs.SOLD_OUT_FOR",
    "status_renewals_every": "gatekeeper.controller.status.RENEW_EVERY",
    "stuck_after": "gatekeeper.controller.probes.STUCK_AFTER",
    "supply_every": "gatekeeper.controller.supply.EVERY",
    "takeover_lists_wait": "gatekeeper.sources.sync.mirror.TAKEOVER_LISTS_WAIT",
    "tick": "gatekeeper.controller.leader.TICK",
    "trust_delay": "gatekeeper.webhook.certificates.TRUST_DELAY",
}


def shortened(**seconds):
    """A replica's `prelude`. If a constant has moved the replica dies, where it would have kept the shipped value."""
    lines = []
    for timing, value in seconds.items():
        constant = TIMINGS[timing]
        lines += [f"import {constant.rpartition('.')[0]}", f"assert {constant} > {value}", f"{constant} = {value}"]
    return "\n".join(lines)


def faster(factor, *timings):
    """A replica's `prelude` that divides each of these timings by one factor."""
    constants = [TIMINGS[timing] for timing in timings]
    return "\n".join(f"import {it.rpartition('.')[0]}\n{it} /= {factor}" for it in constants)
