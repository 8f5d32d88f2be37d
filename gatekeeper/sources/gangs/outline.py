"""An object's outline: the minimum of each of its stages. Nothing else of the object is kept."""

from typing import NamedTuple

from gatekeeper.core.model.records import Role
from gatekeeper.core.model.resources import Size
from gatekeeper.sources.gangs import roles, templates
from gatekeeper.sources.gangs.expressions import Scope
from gatekeeper.sources.gangs.rows import Row
from gatekeeper.sources.gangs.values import first

#: Kubernetes' own limit for a cluster.
#: Limit (automatic gangs): Pods in a gang's minimum. A declared gang has no limit on its members or their shapes.
MOST_MEMBERS = 150_000
#: Limit (automatic gangs): Roles that one role depends on.
_MOST_DEPENDENCIES = 16

#: For each role that has claims: its name, and the ResourceClaimTemplate of each claim that a member gets.
ClaimTemplates = tuple[tuple[str, tuple[str, ...]], ...]


class Stage(NamedTuple):
    """Roles that start together, since they wait for the same other roles to complete."""

    #: Empty if the stage waits for no role, else the name of its first role.
    name: str
    #: The roles with a minimum above 0.
    roles: tuple[Role, ...]
    #: The names of the roles with a minimum of 0. The first stage lists none.
    optional: tuple[str, ...]
    claim_templates: ClaimTemplates = ()
    #: Whether some role has a minimum of 0.
    is_elastic: bool = False


class Outline(NamedTuple):
    """An object's stages, and the least that its gang needs in all."""

    #: There is at least one stage. The first waits for nothing.
    stages: tuple[Stage, ...]
    floor: Size | None
    #: For each role whose pods come in slices: one slice, under the role's name.
    slices: tuple[Stage, ...] = ()

    def stage_of(self, role: str) -> Stage:
        for stage in self.stages[1:]:
            if role in stage.optional or any(each.name == role for each in stage.roles):
                return stage
        return self.stages[0]


def read(row: Row, scope: Scope) -> Outline:
    """Compute an object's outline by its kind's row. Raises Malformed."""
    limit = roles.evaluate(row.at_most, scope)
    most = MOST_MEMBERS + 1 if limit.data is None else limit.count()
    members, reader = 0, templates.Reader()
    awaited: dict[str, frozenset[str]] = {}
    claims: dict[str, tuple[str, ...]] = {}
    stages: dict[frozenset[str], list[Role]] = {frozenset(): []}
    slices: list[Role] = []
    for role in roles.find(row, scope):
        wanted = role.get(role.rule.count)
        least = min(wanted, first(role.get(role.rule.minimum), wanted), key=lambda value: value.count())
        count = min(least.count(), most - members)
        if (members := members + count) > MOST_MEMBERS:
            raise least.malformed(f"the gang needs more than the {MOST_MEMBERS:,} pods that a cluster holds")
        awaited[role.name] = _awaited(role, awaited)
        size = role.size(reader) if (count or role.slice) and role.is_sized else None
        found = Role(role.name, count, size)
        if size:
            template = role.get(role.rule.template)
            found = Role(role.name, count, size, templates.constraints_of(template), templates.tolerations_of(template))
            claims[role.name] = reader.claim_templates(template)
        stages.setdefault(awaited[role.name], []).append(found)
        if role.slice > MOST_MEMBERS:
            raise role.get(role.rule.slice).malformed(f"a cluster holds at most {MOST_MEMBERS:,} pods")
        if role.slice:
            slices.append(found._replace(count=role.slice))
    return Outline(
        tuple(_stage(each[0].name if after else "", each, claims) for after, each in stages.items()),
        templates.floor(roles.evaluate(row.floor, scope)),
        tuple(_stage(each.name, [each], claims) for each in slices),
    )


def _awaited(role: roles.Found, earlier: dict[str, frozenset[str]]) -> frozenset[str]:
    """The names of the roles that have completed by the time that `role` starts."""
    names: set[str] = set()
    for dependency in role.get(role.rule.depends_on).items(_MOST_DEPENDENCIES):
        if (name := dependency.at("name")).text() not in earlier:
            raise name.is_not("the name of an earlier role")
        names |= earlier[name.data]
        if dependency.at("status").data == "Complete":
            names.add(name.data)
    return frozenset(names)


def _stage(name: str, members: list[Role], claims: dict[str, tuple[str, ...]]) -> Stage:
    # A role that is in no stage belongs to the first, so the first stage need not list its optional roles.
    optional = tuple(role.name for role in members if name and not role.count)
    claim_templates = tuple((role.name, claims[role.name]) for role in members if role.count and claims.get(role.name))
    needed = tuple(role for role in members if role.count)
    return Stage(name, needed, optional, claim_templates, len(needed) < len(members))
