"""The manual says what the product does."""

import re
import textwrap
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.main import app

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [
        ROOT / "README.md",
        ROOT / "CONTRIBUTING.md",
        ROOT / "CHANGELOG.md",
        *sorted(ROOT.glob("docs/**/*.md")),
    ]
}
BLOCKS = {
    f"{page}:{text.count(chr(10), 0, block.start()) + 1}": block[2]
    for page, text in PAGES.items()
    for block in re.finditer(r"^( *)```yaml\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL)
}


@pytest.mark.parametrize("where", BLOCKS)
def test_every_yaml_block_parses_and_simulate_takes_those_that_are_objects(where):
    text = textwrap.dedent(BLOCKS[where])
    documents = list(yaml.safe_load_all(text))
    if all("kind" in document for document in documents):
        result = CliRunner().invoke(app, ["simulate", "-"], input=text)
        assert (result.exit_code, result.stderr) == (0, "")


def test_the_readmes_example_releases_two_pods_of_four():
    example = next(text for where, text in BLOCKS.items() if where.startswith("README.md"))
    shown = CliRunner().invoke(app, ["simulate", "-"], input=example).stdout
    assert (shown.count("admitted to dev"), shown.count("waits in dev: QuotaExceeded")) == (2, 2)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], target


def test_the_index_links_to_every_page():
    linked = {f"docs/{target}" for target in re.findall(r"\]\(([^)#]+)", PAGES["docs/README.md"])}
    assert {page for page in PAGES if page.startswith("docs/")} - linked == {"docs/README.md"}
