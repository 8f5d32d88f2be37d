"""Which nodes a set of label requirements selects, as kube-scheduler reads them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol


class Requirement(NamedTuple):
    key: str
    #: In, NotIn, Exists, DoesNotExist, Gt or Lt.
    operator: str
    values: tuple[str, ...] = ()

    def allows(self, value: str | None) -> bool:
        """Whether a label's value meets the requirement. `None` stands for a node without the label."""
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


_OPPOSITES = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}

#: Requirements that a node must all meet.
Term = tuple[Requirement, ...]


def matches(term: Term, labels: Mapping[str, str]) -> bool:
    return all(requirement.allows(labels.get(requirement.key)) for requirement in term)


def is_satisfiable(term: Term) -> bool:
    """Whether any conceivable node could match a term, whatever nodes exist. In doubt the answer is yes."""
    by_key = defaultdict[str, list[Requirement]](list)
    for requirement in term:
        by_key[requirement.key].append(requirement)
    for requirements in by_key.values():
        for closed in (each for each in requirements if each.operator in ("In", "DoesNotExist")):
            if not any(all(each.allows(value) for each in requirements) for value in closed.values or (None,)):
                return False
    return True


def is_within(term: Term, others: Sequence[Term]) -> bool:
    """Whether every node that `term` selects is selected by one of `others`, which use neither Gt nor Lt."""
    overlapping = [other for other in others if is_satisfiable(term + other)]
    if not overlapping:
        return not is_satisfiable(term)
    first, *rest = overlapping
    outside = (
        (*term, *first[:index], requirement._replace(operator=_OPPOSITES[requirement.operator]))
        for index, requirement in enumerate(first)
    )
    return all(is_within(part, rest) for part in outside if is_satisfiable(part))


def union(terms: Sequence[Term]) -> Term | None:
    """One term that selects exactly the nodes of all `terms`, or `None` if they differ in more than one `In` list."""
    common = tuple(requirement for requirement in terms[0] if all(requirement in term for term in terms))
    rests = [[requirement for requirement in term if requirement not in common] for term in terms]
    if not all(rests):
        return common
    key = rests[0][0].key
    if any(len(rest) > 1 or rest[0][:2] != (key, "In") for rest in rests):
        return None
    return *common, Requirement(key, "In", tuple(dict.fromkeys(value for rest in rests for value in rest[0].values)))


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(Hashable, Protocol):
    """A toleration as the API has it."""

    @property
    def key(self) -> str: ...
    @property
    def operator(self) -> str: ...
    @property
    def value(self) -> str: ...
    @property
    def effect(self) -> str: ...


def tolerates(tolerations: Sequence[Toleration], taints: Sequence[Taint]) -> bool:
    return all(
        any(
            it.key in ("", key) and it.effect in ("", effect) and (it.operator == "Exists" or it.value == value)
            for it in tolerations
        )
        for key, value, effect in taints
    )
