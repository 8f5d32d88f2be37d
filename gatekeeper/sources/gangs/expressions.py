"""The expressions in a row: paths into an object, arithmetic, conditions and a few functions.

The syntax is Python's, but nothing is run as Python. There are no loops, so an expression's length bounds its cost.
Arithmetic on an absent field is absent.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from gatekeeper.core.model.quantity import quote
from gatekeeper.sources.gangs import ray, spark
from gatekeeper.sources.gangs.values import Value, first

#: Limit (automatic gangs): Characters in an expression of a row.
LONGEST = 1000
#: Limit (automatic gangs): Levels in an expression of a row.
DEEPEST = 32
#: Limit (automatic gangs): Roles of one object, and entries of a map that an expression sums.
MOST_ENTRIES = 256

#: The names that an expression can read. `spec` and `name` are the object's. `key` and `item` exist in a role that has
#: `each`.
Scope = Mapping[str, Value]
_Compiled = Callable[[Scope], Value]
_WORDS = {"true": True, "false": False, "null": None}
_ROOTS = ("spec", "name", "key", "item")


class Expression:
    def __init__(self, text: str) -> None:
        """Compile the text. Raises ValueError with the cause."""
        if len(text) > LONGEST:
            raise ValueError(f"an expression has at most {LONGEST} characters")
        try:
            tree = ast.parse(" ".join(text.split()), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise ValueError(f"{quote(text)} is not an expression such as first(spec.replicas, 1)") from None
        self._compiled = _compile(tree, 0)
        self.needs_each = any(isinstance(node, ast.Name) and node.id in ("key", "item") for node in ast.walk(tree))

    def __call__(self, scope: Scope) -> Value:
        return self._compiled(scope)


def _compile(node: ast.expr, depth: int) -> _Compiled:
    if depth > DEEPEST:
        raise ValueError(f"an expression has at most {DEEPEST} levels")

    def apply(function: Callable[..., Value], *arguments: ast.expr) -> _Compiled:
        parts = [_compile(argument, depth + 1) for argument in arguments]
        return lambda scope: function(*(part(scope) for part in parts))

    match node:
        case ast.Constant(str() | int() | float() as constant):
            return lambda scope: Value(constant)
        case ast.Name(word) if word in _WORDS:
            return lambda scope: Value(_WORDS[word])
        case ast.Name(root):
            if root not in _ROOTS:
                raise ValueError(f"a path begins with spec, name, item or key, not {quote(root)}")
            return lambda scope: scope[root]
        case ast.Attribute(parent, key) | ast.Subscript(parent, ast.Constant(str(key))):
            return apply(lambda value: value.at(key), parent)
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            return apply(lambda a, b: _arithmetic(_ARITHMETIC[type(sign)], a, b), left, right)
        case ast.Compare(left, [relation], [right]) if type(relation) in _RELATIONS:
            return apply(lambda a, b: _compare(_RELATIONS[type(relation)], a, b), left, right)
        case ast.UnaryOp(ast.Not(), operand):
            return apply(lambda value: Value(not value.data), operand)
        case ast.BoolOp(word_of, operands):
            combine = all if isinstance(word_of, ast.And) else any
            return apply(lambda *values: Value(combine(value.data for value in values)), *operands)
        case ast.IfExp(test, body, orelse):
            condition, then, otherwise = (_compile(part, depth + 1) for part in (test, body, orelse))
            return lambda scope: then(scope) if condition(scope).data else otherwise(scope)
        case ast.Call(ast.Name(called), arguments, []):
            if called not in _FUNCTIONS:
                raise ValueError(f"there is no function {quote(called)}: use {', '.join(_FUNCTIONS)}")
            function, arity = _FUNCTIONS[called]
            if not arguments or arity not in (None, len(arguments)):
                raise ValueError(f"{called} takes {arity or '1 or more'} argument{'' if arity == 1 else 's'}")
            return apply(function, *arguments)
    raise ValueError("an expression has only paths, constants, + - * /, comparisons, and, or, not, if and functions")


def _arithmetic(function: Callable[[Fraction, Fraction], Fraction], a: Value, b: Value) -> Value:
    if a.data is None or b.data is None:
        return a if a.data is None else b
    if function is operator.truediv and not b.number():
        raise b.is_not("a number to divide by")
    return Value(function(a.number(), b.number()), a.path or b.path)


def _compare(relation: Callable[[Any, Any], bool], a: Value, b: Value) -> Value:
    """Compare two values. An absent field differs from everything, and is neither more nor less."""
    if a.data is None or b.data is None:
        return Value(relation is operator.ne)
    if relation in (operator.eq, operator.ne) and all(isinstance(each.data, str | bool) for each in (a, b)):
        return Value(relation(a.data, b.data))
    return Value(relation(a.number(), b.number()))


def _extreme(choose: Callable[..., Value]) -> Callable[..., Value]:
    """Make the `min` or `max` function of expressions, which leaves out absent fields."""
    return lambda *values: choose((v for v in values if v.data is not None), key=Value.number, default=values[0])


def _where_present(function: Callable[[Value], Any]) -> Callable[[Value], Value]:
    return lambda value: value if value.data is None else Value(function(value), value.path)


def _sum(amounts: Value) -> Value:
    return Value(sum(amount.count() for _, amount in amounts.entries(MOST_ENTRIES)), amounts.path)


def _join(*parts: Value) -> Value:
    return Value("".join(part.text() for part in parts), parts[0].path)


_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_RELATIONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
#: The functions that an expression may call, each with its number of arguments, or `None` for any number.
_FUNCTIONS: dict[str, tuple[Callable[..., Value], int | None]] = {
    "first": (first, None),
    "min": (_extreme(min), None),
    "max": (_extreme(max), None),
    "ceil": (_where_present(lambda value: math.ceil(value.number())), 1),
    "sum": (_sum, 1),
    "bytes": (_where_present(Value.bytes), 1),
    "lower": (_where_present(lambda value: value.text().lower()), 1),
    "join": (_join, None),
    "spark": (spark.template, 2),
    "ray": (ray.cluster, 1),
}
