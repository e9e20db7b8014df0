"""The manual builds, agrees with the code, and names only what exists."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = {path.relative_to(DOCS).as_posix(): path.read_text(encoding="utf-8") for path in DOCS.rglob("*.md")}
SOURCE = ("benchmarks", "clickgate", "components", "dags", "feature_repo", "monitoring", "serving", "tests")


def anchors(page):
    titles = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_page_is_in_the_navigation():
    assert set(re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text())) == set(PAGES)


def test_every_page_that_the_repository_names_exists():
    files = [*ROOT.glob("*.md"), ROOT / "compose.yaml", *ROOT.glob("monitoring/*.yml")]
    files += [path for folder in SOURCE for path in (ROOT / folder).rglob("*.py")]
    broken = [
        f"{path.relative_to(ROOT)}: {page}#{anchor}"
        for path in files
        for page, anchor in re.findall(r"\bdocs/([\w/-]+\.md)#?([\w-]*)", path.read_text(encoding="utf-8"))
        if page not in PAGES or anchor not in {"", *anchors(page)}
    ]
    assert broken == []


def test_every_file_that_the_manual_names_exists():
    named = re.findall(r"[ `]((?:tests|clickgate|benchmarks)/[\w/.]+)`", "".join(PAGES.values()))
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_every_setting_that_the_manual_names_exists():
    reference = PAGES["reference/settings.md"]
    known = {*re.findall(r"^- \*\*`(.*?)`", reference, re.MULTILINE), *re.findall(r"#+ (\S+)\n", reference)}
    sections = {name.partition(".")[0] for name in known if "." in name}
    named = re.findall(r"`((\w+)(?:\.\w+)+)[`:]", "".join(PAGES.values()))
    assert {name for name, section in named if section in sections} - known == set()


@pytest.mark.integration
def test_the_reference_is_what_the_code_gives(tmp_path):
    subprocess.run([sys.executable, DOCS / "reference" / "generate.py", tmp_path], check=True)

    written = {f"reference/{path.name}": path.read_text(encoding="utf-8") for path in tmp_path.iterdir()}
    assert written
    assert [page for page, text in written.items() if PAGES.get(page) != text] == [], "Run `make reference`."


@pytest.mark.integration
def test_the_site_builds_with_no_broken_link_and_loads_nothing_from_other_hosts(tmp_path):
    shutil.copytree(DOCS, tmp_path / "docs")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)

    subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=tmp_path, check=True)

    built = [path.read_text(encoding="utf-8") for path in (tmp_path / "build" / "site").rglob("*.html")]
    assert len(built) >= len(PAGES)
    assert re.findall(r'<(?:link|script|img|iframe)\b[^>]*="(?:https?:)?//[^>]*>', "".join(built)) == []
