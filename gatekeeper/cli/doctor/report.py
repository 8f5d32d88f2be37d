"""What the checks find, and how it is printed."""

from collections.abc import AsyncIterator, Iterable
from enum import StrEnum
from typing import NamedTuple

from gatekeeper.cli import terminal

#: Of one check's findings, the text shows this many. JSON has them all.
MOST_SHOWN = 10
REINSTALL = "Apply install.yaml again, or run helm upgrade --install."


class Status(StrEnum):
    """How grave a finding is. The gravest comes first."""

    FAULT = "fault"
    WARNING = "warning"
    SKIPPED = "skipped"
    OK = "ok"


class Finding(NamedTuple):
    """One result of a check, with the remedy if there is one."""

    status: Status
    message: str
    remedy: str | None = None


Findings = AsyncIterator[Finding]
#: The findings, by the name of their check.
Report = dict[str, list[Finding]]

_STYLES = {Status.FAULT: "bold red", Status.WARNING: "yellow", Status.SKIPPED: "dim", Status.OK: "green"}


def fault(message: str, remedy: str) -> Finding:
    return Finding(Status.FAULT, message, remedy)


def warning(message: str, remedy: str) -> Finding:
    return Finding(Status.WARNING, message, remedy)


def ok(message: str) -> Finding:
    """A passing finding. The report shows it only if its check finds no problem."""
    return Finding(Status.OK, message)


def some(items: Iterable[str], most: int = 3) -> str:
    ordered = sorted(items)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")


def count(report: Report, status: Status) -> int:
    return sum(finding.status is status for findings in report.values() for finding in findings)


def print_json(report: Report) -> None:
    findings = [{"check": check, **finding._asdict()} for check in report for finding in report[check]]
    terminal.print_json({"findings": findings})


def print_text(report: Report) -> None:
    table = terminal.table("STATUS", "CHECK", "FINDING")
    for check, findings in report.items():
        for status, message, remedy in findings[:MOST_SHOWN]:
            table.add_row(terminal.text(status, _STYLES[status]), check, terminal.text(message))
            if remedy:
                table.add_row("", "", terminal.text(f"-> {remedy}"))
        if len(findings) > MOST_SHOWN:
            table.add_row("", check, f"{len(findings) - MOST_SHOWN} more: -o json lists them all.")
    faults, warnings, skipped = (count(report, each) for each in (Status.FAULT, Status.WARNING, Status.SKIPPED))
    terminal.show(terminal.console(), table, f"\nFaults: {faults}. Warnings: {warnings}. Skipped: {skipped}.")
