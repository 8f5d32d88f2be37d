"""The affinity terms of a release, in the form that Karpenter needs."""

from gatekeeper.core.model.records import Flavor
from gatekeeper.core.model.selectors import Requirement, matches
from gatekeeper.sources.pods.steering import basis_of, steer
from tests.sources.objects import pod

POOL = "karpenter.sh/nodepool"
OWNED = Flavor("owned", (Requirement(POOL, "DoesNotExist"),))
SPOT, STEADY = (Flavor(name, (Requirement(POOL, "In", (name,)),)) for name in ("spot", "steady"))


def terms_of(steering):
    return [tuple(Requirement(it.key, it.operator, it.values) for it in t.match_expressions) for t in steering.terms]


def test_a_flavor_that_shuns_karpenters_nodes_is_the_last_term_but_keeps_its_place_among_the_flavors():
    steering = steer(basis_of(pod()), [OWNED, STEADY, SPOT])
    assert terms_of(steering) == [STEADY.nodes, SPOT.nodes, OWNED.nodes]
    assert steering.flavors == ["owned", "steady", "spot"]


def test_a_term_that_the_flavor_rules_out_selects_no_node_without_contradicting_itself():
    own = [{"matchExpressions": [{"key": POOL, "operator": "In", "values": [name]}]} for name in ("spot", "steady")]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": own}}
    first, second = terms_of(steer(basis_of(pod(spec={"affinity": {"nodeAffinity": required}})), [STEADY]))
    assert tuple(each for each in first if each.key == POOL) == SPOT.nodes
    assert (matches(first, {POOL: "spot"}), second) == (False, STEADY.nodes)
