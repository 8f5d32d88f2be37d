"""The index, against a plain scan."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from gatekeeper.core.line import Line

shapes = st.tuples(*[st.integers(0, 6)] * 3)


def fits(shape, room):
    return all(need <= free for need, free in zip(shape, room, strict=True))


@given(st.lists(st.tuples(shapes, st.booleans()), max_size=60), st.randoms(use_true_random=False), shapes)
def test_searches_agree_with_a_scan(entries, random, room):
    ranks = random.sample(range(len(entries)), len(entries))
    items = [
        SimpleNamespace(shape=shape, rank=rank, stays=stays)
        for (shape, stays), rank in zip(entries, ranks, strict=True)
    ]
    line = Line()
    for item in items:
        line.add(item)
    for item in items:
        if not item.stays:
            line.remove(item)
    left = sorted((item for item in items if item.stays), key=lambda item: item.rank)

    refused = []
    found = line.first_fitting(room, refused)
    assert found is next((item for item in left if fits(item.shape, room)), None)
    assert not any(fits(shape, room) for shape in refused)
    assert all(
        any(fits(shape, item.shape) for shape in refused) for item in left if not found or item.rank < found.rank
    )
    assert line.first_needing_more(1, room[1]) is next((item for item in left if item.shape[1] > room[1]), None)
    assert line.largest(2) == max((item.shape[2] for item in left), default=0)
