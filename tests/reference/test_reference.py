"""The reference is what the source says today."""

import re
import time

import pytest

from gatekeeper.cli import tree
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from tests.reference.pages import DIRECTORY, PAGES, render


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_current(name):
    assert (DIRECTORY / name).read_text("utf-8") == render(name), "run `make reference`"


def test_no_page_is_written_by_hand():
    assert {file.name for file in DIRECTORY.iterdir()} == PAGES.keys()


def test_the_help_of_queues_names_the_keys_that_it_prints():
    engine = QuotaQueues(time.time).engine
    named = re.findall(r"`(\w+)`", re.search(r"A queue has ([^.]*)", render("cli.md"))[1])
    assert named == list(tree.as_json(tree.row_of(engine.ledger, engine.tree.root)))
