"""`make reference`"""

from tests.reference.pages import DIRECTORY, PAGES, render

for name in PAGES:
    (DIRECTORY / name).write_text(render(name), "utf-8")
