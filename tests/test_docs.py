"""The manual against the product."""

import re
import shlex

from support import PROJECT, TORCH


def test_the_readmes_first_example_is_real_output(cli):
    command, *shown = re.search(r"```console\n\$ (.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)[
        1
    ].splitlines()
    printed = cli(*(TORCH if word == ".venv" else word for word in shlex.split(command)[1:])).out
    pattern = "\n".join(".*".join(map(re.escape, line.split("..."))) for line in shown)
    assert re.match(pattern, printed, re.DOTALL)


def test_every_problem_code_is_documented():
    source = "".join(path.read_text() for path in (PROJECT / "src").rglob("*.py"))
    used = set(re.findall(r'Finding\(\s*"([a-z-]+)"', source))
    documented = set(
        re.findall(r"^\| `([a-z-]+)`", (PROJECT / "docs" / "problems.md").read_text(), re.MULTILINE)
    )
    assert len(used) > 20
    assert used <= documented
    assert [code for code in documented if f'"{code}"' not in source] == []


def test_links_lead_somewhere():
    for page in [PROJECT / "README.md", *(PROJECT / "docs").glob("*.md")]:
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)
