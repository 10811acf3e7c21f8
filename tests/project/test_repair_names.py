"""Whoever finds a repair in the log can look it up."""

from proxy.core.repairs import Repair
from tests.support import tools


def test_the_tables_of_repairs_name_every_one():
    tables = (tools.ROOT / "docs" / "answers.md").read_text().partition("\n## Repairs\n")[2]
    names = "".join(row.split("|")[1] for row in tables.splitlines() if row.startswith("|"))
    assert [kind for kind in Repair if f"`{kind.label}`" not in names] == []
