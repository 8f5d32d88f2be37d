"""A gang's minimum, read from the object that runs its pods. Each kind is a row of `table.yaml`."""

from gatekeeper.sources.gangs.kinds import Kind, Kinds, Membership, Minimum, Outsider
from gatekeeper.sources.gangs.outline import ClaimTemplates, Outline
from gatekeeper.sources.gangs.replicas import Replicas
from gatekeeper.sources.gangs.values import Problem

__all__ = ["ClaimTemplates", "Kind", "Kinds", "Membership", "Minimum", "Outline", "Outsider", "Problem", "Replicas"]
