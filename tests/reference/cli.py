"""The commands, from their help. What follows a form feed in a docstring is Markdown, which `--help` leaves out."""

import inspect
import json

import msgspec
import typer
from typer.testing import CliRunner

from gatekeeper.cli import answer, applications, by_hand
from gatekeeper.cli.doctor import checks
from gatekeeper.cli.main import app
from gatekeeper.importing import kueue, resourcequota, volcano
from gatekeeper.importing import yunikorn as from_yunikorn
from gatekeeper.offline import evictions, simulation, yunikorn
from tests.reference.markdown import code, literal, prose, table
from tests.reference.source import ROOT, comments, sections

_SHAPES = {"pods": applications.Report, "why": answer.Answer, "release": by_hand.Outcome}
_MODULES = {"simulate": (simulation, evictions, yunikorn), "import": (kueue, volcano, resourcequota, from_yunikorn)}
_SAMPLE = ("manifests/examples/queues.yaml", "manifests/examples/indexed-job.yaml")
_SCALARS = {"StrType": "string", "IntType": "integer", "BoolType": "boolean", "NoneType": "null"}


def blocks():
    group = typer.main.get_command(app)
    yield "# Commands"
    yield from _described(group)
    for name, command in group.commands.items():
        yield f"## {name}"
        yield from _described(command, name)
        if name in _SHAPES:
            yield from _shape(msgspec.inspect.type_info(_SHAPES[name]), set())
        if name == "doctor":
            described = comments(checks)
            yield table(("Check", "Finds"), [(code(check), described[check]) for check in checks.CHECKS])
        if name == "simulate":
            yield from _sample()
            yield "`suspendedJobs` has the `kind`, `namespace`, `name` and `reason` of Jobs that would be suspended."
        yield from (sections(module, deeper=1) for module in _MODULES.get(name, ()))


def _described(command, name="COMMAND"):
    shown, _, more = inspect.getdoc(inspect.unwrap(command.callback)).partition("\f")
    arguments = [each.metavar for each in command.params if each.param_type_name == "argument"]
    yield f"```text\n{' '.join(['gatekeeper', name, *arguments, '[FLAGS]'])}\n```"
    yield prose(shown.strip())
    rows = [_parameter(each, typer.Context(command)) for each in command.params]
    yield table(("Argument or flag", "Default", "Meaning"), rows)
    yield more.strip()


def _parameter(parameter, context):
    if parameter.param_type_name == "argument":
        return code(parameter.metavar), "", prose(parameter.help)
    unset = parameter.is_flag or parameter.default in (None, "")
    flags, _ = parameter.get_help_record(context)
    return code(flags), "" if unset else literal(parameter.default), prose(parameter.help)


def _shape(struct, seen):
    """A table of its fields, then of each struct within it."""
    described, within = comments(struct.cls), []
    rows = [
        (code(field.encode_name), _type(field.type, within), described.get(field.name, "").replace("`None`", "`null`"))
        for field in struct.fields
    ]
    yield f"**{struct.cls.__name__}**, in the JSON. {struct.cls.__doc__ or ''}".strip()
    yield table(("Field", "Type", "Notes"), rows)
    for each in within:
        if each.cls not in seen:
            seen.add(each.cls)
            yield from _shape(each, seen)


def _type(kind, within):
    match kind:
        case msgspec.inspect.StructType():
            within.append(kind)
            return kind.cls.__name__
        case msgspec.inspect.UnionType():
            return " or ".join(_type(each, within) for each in kind.types)
        case msgspec.inspect.ListType():
            return f"list of {_type(kind.item_type, within)}"
        case msgspec.inspect.DictType():
            return f"map of {_type(kind.value_type, within)}"
        case msgspec.inspect.LiteralType():
            return code(*kind.values)
    return _SCALARS[type(kind).__name__]


def _sample():
    printed = CliRunner().invoke(app, ["simulate", "-o", "json", *(str(ROOT / file) for file in _SAMPLE)]).stdout
    last = ",\n ".join(f'"{key}": {json.dumps(entries[-1:])}' for key, entries in json.loads(printed).items())
    yield f"The last entry of each list, for `gatekeeper simulate -o json {' '.join(_SAMPLE)}`:"
    yield f"```json\n{{{last}}}\n```"
