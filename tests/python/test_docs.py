import re
import sys

import pytest
from conftest import ROOT

import tensorblame

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(pattern):
    return [
        pytest.param(block, id=page.stem)
        for page in PAGES
        for block in re.findall(f"^```{pattern}(.*?)^```", page.read_text(), re.S | re.M)
    ]


@pytest.mark.parametrize("source", blocks("python\n"))
def test_the_python_examples_run(user, source):
    result = user.call(sys.executable, user.write(source))
    assert result.returncode == 0, result.stderr


def test_the_example_rules_parse(user):
    (rules,) = blocks("\n# team.rules\n")
    assert len(tensorblame.Debugger().watch_file(user.write(*rules.values))) == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
