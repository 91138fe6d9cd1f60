import re
from urllib.parse import unquote, urlsplit

import nbformat
import pytest

from tomutils.storage.files import CHECKOUT

PATTERNS = "README.md", "docs/*.md", "index.md", "notebooks/*.ipynb"
PAGES = sorted(path for pattern in PATTERNS for path in CHECKOUT.glob(pattern))


def prose(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = nbformat.reads(text, 4).cells
        text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return re.sub(r"(?s)```.*?```", "", text)


def anchors(path):
    """As JupyterLab names them, with their capitals. GitHub and the site drop punctuation."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {heading.replace(" ", "-") for heading in headings if re.fullmatch(r"[\w -]+", heading)}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(CHECKOUT)))
def test_every_local_link_leads_to_a_file_and_a_heading_in_the_checkout(page):
    links = map(urlsplit, re.findall(r"(?<!\\)\]\(([^\s)]+)\)", prose(page)))
    for link in (link for link in links if not link.scheme):
        target = (page.parent / unquote(link.path)).resolve() if link.path else page
        assert target.exists() and target.is_relative_to(CHECKOUT), link.geturl()
        assert not link.fragment or link.fragment in anchors(target), link.geturl()
