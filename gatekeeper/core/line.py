"""One leaf's requests, indexed so that no question walks the backlog.

A shape is a request's need in each resource that its path limits. Shapes are the keys of a treap.
Every node knows its subtree's first request in line and its smallest and largest need in each
resource, so a search skips each subtree that is all too big, all too small or all too late.
"""

from bisect import bisect_left, insort
from operator import attrgetter, le
from typing import Generic, Protocol, TypeVar

Shape = tuple[int, ...]


class Ranked(Protocol):
    """Neither field may change while it is in a line. Ranks are unique, and the lowest goes first."""

    rank: int
    shape: Shape


T = TypeVar("T", bound=Ranked)

by_rank = attrgetter("rank")


class _Node(Generic[T]):
    __slots__ = ("ceiling", "first", "floor", "items", "left", "right", "shape", "weight")

    def __init__(self, item: T) -> None:
        self.shape = self.floor = self.ceiling = item.shape
        # A tuple's hash is as good as a random weight, and keeps the core deterministic.
        self.weight = hash(item.shape)
        self.items = [item]
        self.first = item
        self.left: _Node[T] | None = None
        self.right: _Node[T] | None = None

    def refresh(self) -> "_Node[T]":
        first, shapes = self.items[0], [self.shape]
        for child in (self.left, self.right):
            if child:
                shapes += (child.floor, child.ceiling)
                if child.first.rank < first.rank:
                    first = child.first
        self.first = first
        if len(shapes) == 1:
            self.floor = self.ceiling = self.shape
        else:
            self.floor, self.ceiling = tuple(map(min, *shapes)), tuple(map(max, *shapes))
        return self


class Line(Generic[T]):
    __slots__ = ("_root",)

    def __init__(self) -> None:
        self._root: _Node[T] | None = None

    def __bool__(self) -> bool:
        return self._root is not None

    def add(self, item: T) -> None:
        self._root = _add(self._root, item)

    def remove(self, item: T) -> None:
        self._root = _remove(self._root, item)

    def largest(self, index: int) -> int:
        return self._root.ceiling[index] if self._root else 0

    def first_fitting(self, room: Shape, refused: list[Shape]) -> T | None:
        """If none fits, every item is at least as large as some shape added to `refused`."""
        best: T | None = None
        stack = [self._root]
        while stack:
            node = stack.pop()
            if node is None or (best and best.rank <= node.first.rank):
                continue
            if all(map(le, node.first.shape, room)):
                best = node.first
            elif not all(map(le, node.floor, room)):
                refused.append(node.floor)
            else:
                if not all(map(le, node.shape, room)):
                    refused.append(node.shape)
                elif best is None or node.items[0].rank < best.rank:
                    best = node.items[0]
                stack += (node.right, node.left)
        return best

    def first_needing_more(self, index: int, amount: int) -> T | None:
        best: T | None = None
        stack = [self._root]
        while stack:
            node = stack.pop()
            if node is None or node.ceiling[index] <= amount or (best and best.rank <= node.first.rank):
                continue
            if node.first.shape[index] > amount:
                best = node.first
                continue
            if node.shape[index] > amount and (best is None or node.items[0].rank < best.rank):
                best = node.items[0]
            stack += (node.left, node.right)
        return best


def _add(node: _Node[T] | None, item: T) -> _Node[T]:
    if node is None:
        return _Node(item)
    if item.shape == node.shape:
        insort(node.items, item, key=by_rank)
    elif item.shape < node.shape:
        child = node.left = _add(node.left, item)
        if child.weight > node.weight:
            node.left, child.right = child.right, node
            node.refresh()
            return child.refresh()
    else:
        child = node.right = _add(node.right, item)
        if child.weight > node.weight:
            node.right, child.left = child.left, node
            node.refresh()
            return child.refresh()
    return node.refresh()


def _remove(node: _Node[T] | None, item: T) -> _Node[T] | None:
    assert node is not None, "the item is not in this line"
    if item.shape == node.shape:
        del node.items[bisect_left(node.items, item.rank, key=by_rank)]
        if not node.items:
            return _join(node.left, node.right)
    elif item.shape < node.shape:
        node.left = _remove(node.left, item)
    else:
        node.right = _remove(node.right, item)
    return node.refresh()


def _join(left: _Node[T] | None, right: _Node[T] | None) -> _Node[T] | None:
    if left is None or right is None:
        return left or right
    if left.weight > right.weight:
        left.right = _join(left.right, right)
        return left.refresh()
    right.left = _join(left, right.left)
    return right.refresh()
