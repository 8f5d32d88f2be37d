"""Finds the roles that one object has, by the rules in its kind's row."""

from collections.abc import Iterator
from typing import NamedTuple

from gatekeeper.core.model.resources import Size
from gatekeeper.kube import wire
from gatekeeper.sources.gangs import templates
from gatekeeper.sources.gangs.expressions import MOST_ENTRIES, Expression, Scope
from gatekeeper.sources.gangs.rows import ANY_ROLE, Amount, RoleRule, Row
from gatekeeper.sources.gangs.values import Malformed, Value, first

MOST_ROLES = MOST_ENTRIES


class Found(NamedTuple):
    """One role of an object: its name, the rule that found it, and the scope of that rule's expressions."""

    name: str
    rule: RoleRule
    scope: Scope

    def get(self, expression: Expression | None) -> Value:
        return evaluate(expression, self.scope)

    @property
    def is_sized(self) -> bool:
        return bool(self.rule.template or self.rule.containers)

    @property
    def slice(self) -> int:
        """How many pods each slice of the role has. 0 if its pods come singly."""
        pods = first(self.get(self.rule.slice), Value(1)).count()
        return pods if pods > 1 else 0

    def size(self, reader: templates.Reader) -> Size:
        return reader.size(self.get(self.rule.template), self.added(init=False), self.added(init=True))

    def added(self, init: bool) -> list[Value]:
        """The containers, or the init containers, that the operator adds to the template."""
        containers = []
        for each in self.rule.containers:
            if each.init == init and (each.when is None or self.get(each.when).data):
                usual = Value({"requests": self._amounts(each.requests), "limits": self._amounts(each.limits)})
                resources = first(self.get(each.resources), usual)
                containers.append(Value({"resources": resources.data}, resources.path.removesuffix(".resources")))
        return containers

    def _amounts(self, amounts: dict[str, Amount] | None) -> dict[str, str]:
        values = {name: self.get(amount) for name, amount in (amounts or {}).items()}
        return {name: value.quantity() for name, value in values.items() if value.data is not None}


def scope_of(body: wire.CustomObject) -> Scope:
    """What a row's expressions may read of an object. The status is left out, so that its churn changes no minimum."""
    return {"spec": Value(body.spec, "spec"), "name": Value(body.metadata.name, "metadata.name")}


def evaluate(expression: Expression | None, scope: Scope) -> Value:
    return expression(scope) if expression else Value(None)


def find(row: Row, scope: Scope) -> list[Found]:
    found: dict[str, Found] = {}
    for rule in row.roles:
        for inner in _scopes(rule, scope):
            if rule.when and not rule.when(inner).data:
                continue
            name = rule.name_from(inner) if rule.name_from else Value(rule.name or ANY_ROLE, "spec")
            if name.name() in found:
                raise name.malformed(f"two roles are named {name.data}")
            found[name.data] = Found(name.data, rule, inner)
        if len(found) > MOST_ROLES:
            raise Malformed(f"spec: it has more than {MOST_ROLES} roles")
    return list(found.values())


def _scopes(rule: RoleRule, scope: Scope) -> Iterator[Scope]:
    if rule.each is None:
        yield scope
        return
    many = rule.each(scope)
    entries = many.entries(MOST_ROLES) if isinstance(many.data, dict) else enumerate(many.items(MOST_ROLES))
    for key, item in entries:
        yield {**scope, "key": Value(key, item.path), "item": item}
