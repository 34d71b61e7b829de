import re
import tomllib

from scripts import parameter_docs
from tests.support.commands import retick
from tests.support.needs import ROOT

README = ROOT / "README.md"
PAGES = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def links(page):
    """Each link within the project, as the file that it leads to and the anchor, if it has one."""
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_parameter_page_is_what_the_code_says():
    assert parameter_docs.PAGE.read_text() == parameter_docs.page(), "run python -m scripts.parameter_docs"


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [README, *PAGES]:
        for target, anchor in links(page):
            assert target.exists(), f"{page.name}: {target}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {target.name}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert {page.resolve() for page in PAGES} <= {target for target, _ in links(README)}


def test_the_version_is_the_projects_and_is_in_the_changelog():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert retick("--version").stdout == f"retick {version}\n"
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()
