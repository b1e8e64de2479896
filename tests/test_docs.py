import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
_BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if _BLOCK.search(page.read_text())], ids=name)
def test_the_code_of_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(_BLOCK.findall(page.read_text())))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_of_a_page_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def with_hinny():
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def test_the_readmes_job_runs_with_the_readmes_commands(tmp_path):
    readme = (ROOT / "README.md").read_text()
    (tmp_path / "job.py").write_text(_BLOCK.search(readme)[1])
    commands = re.search(r"```sh\n(.*?)```", readme, re.S)[1]
    output = subprocess.check_output(commands, shell=True, cwd=tmp_path, env=with_hinny(), text=True)
    assert "1 failed" in output and "tx.csv line 348" in output


@pytest.mark.skipif(not shutil.which("timeout"), reason="the tutorial kills with timeout")
def test_the_tutorial_prints_what_it_says(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    (tmp_path / "job.py").write_text(_BLOCK.search(page)[1])
    (tmp_path / "orders.csv").write_text(re.search(r"```csv\n(.*?)```", page, re.S)[1])
    session = "".join(re.findall(r"```console\n(.*?)```", page, re.S))
    for command, *shown in (each.splitlines() for each in session.split("$ ")[1:] if "export" not in each):
        printed = subprocess.run(
            f"{command} 2>&1", shell=True, cwd=tmp_path, env=with_hinny(), capture_output=True, text=True
        )
        assert all(line in printed.stdout for line in shown), printed.stdout


def test_importing_hinny_loads_no_connector_command_or_web_library():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import sys; from hinny import *; print(*sys.modules)"], text=True
    )
    heavy = (
        "hinny.connectors",
        "hinny.cli",
        "click",
        "starlette",
        "urllib3",
        "sqlalchemy",
        "asyncio",
    )
    assert [module for module in loaded.split() if module.startswith(heavy)] == []
