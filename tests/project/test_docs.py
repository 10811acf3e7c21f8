"""Each link in the docs, and each page that the code names, leads somewhere."""

import re

import pytest

from tests.support import tools

PAGES = sorted([*tools.ROOT.glob("*.md"), *(tools.ROOT / "docs").rglob("*.md")])


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_has_its_file_and_one_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchors_in(target).count(anchor) == 1, f"{path}#{anchor}"


def test_the_pages_that_the_code_names_exist_and_the_readme_lists_them_all():
    sources = [*tools.ROOT.glob("proxy/**/*.py"), *tools.ROOT.glob("bench/**/*.py"), tools.ROOT / "config/example.yaml"]
    named = {name for source in sources for name in re.findall(r"docs/[\w/-]+\.md", source.read_text("utf-8"))}
    listed = set(re.findall(r"docs/[\w/-]+\.md", (tools.ROOT / "README.md").read_text("utf-8")))
    assert named <= listed == {str(page.relative_to(tools.ROOT)) for page in PAGES if page.parent.name == "docs"}
