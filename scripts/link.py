"""Write the repository's address into the Colab badges, each notebook and the citation.

Running it again replaces what it wrote. It needs only the standard library.
"""

import argparse
import json
import re
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[1]
FORM = "https://github.com/OWNER/REPOSITORY"
ADDRESS = re.compile(
    r"(?:https://(?:www\.)?github\.com/|ssh://git@github\.com/|git@github\.com:|github\.com/)"
    r"(?P<owner>[A-Za-z0-9][\w-]*)/(?P<name>\.?\w[\w.-]*?)(?:\.git)?"
    r"(?:/tree/(?P<branch>\w[\w.-]*))?/?",
    re.ASCII,
)
COLAB = "https://colab.research.google.com"
PICTURE = f"![Open in Colab]({COLAB}/assets/colab-badge.svg)"
BADGE = rf"\[{re.escape(PICTURE)}\]\([^)]*\)"
NO_BADGE_YET = re.escape("[Upload it](docs/installing.md#Colab)")


class Repository(NamedTuple):
    owner: str
    name: str
    branch: str | None

    @property
    def url(self) -> str:
        return f"https://github.com/{self.owner}/{self.name}"

    @property
    def source(self) -> str:
        """What the setup cell installs: the same branch as the badges open."""
        return f"{self.url}@{self.branch}" if self.branch else self.url

    def badge(self, notebook: str) -> str:
        page = f"{self.owner}/{self.name}/blob/{self.branch or 'main'}/notebooks/{notebook}"
        return f"[{PICTURE}]({COLAB}/github/{page})"


def repository(address: str) -> Repository:
    if not (match := ADDRESS.fullmatch(address.strip())):
        raise argparse.ArgumentTypeError(
            f"{address!r} is not the address of a GitHub repository, and Colab's links open no "
            f"other kind. Give {FORM}, with /tree/BRANCH if that is not main."
        )
    return Repository(**match.groupdict())


def with_source(setup: str, source: str) -> str:
    """A setup cell that installs from `source`."""
    return re.sub(r"(?m)^SOURCE = .*", lambda _: f"SOURCE = {json.dumps(source)}", setup)


def linked_notebook(path: Path, home: Repository) -> str:
    """The badge stands under the title."""
    notebook = json.loads(path.read_text(encoding="utf-8"))
    opening = notebook["cells"][0]
    title, _, rest = re.sub(rf"\n\n{BADGE}", "", "".join(opening["source"])).partition("\n")
    opening["source"] = f"{title}\n\n{home.badge(path.name)}\n{rest}".splitlines(keepends=True)
    setup = next(cell for cell in notebook["cells"] if cell["cell_type"] == "code")
    setup["source"] = with_source("".join(setup["source"]), home.source).splitlines(keepends=True)
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"  # as Jupyter writes it


def linked_readme(text: str, home: Repository) -> str:
    """Each badge opens the first notebook that its line links to."""
    place = rf"(?m)^(.*?\]\(notebooks/([^)]+)\).*?)(?:{NO_BADGE_YET}|{BADGE})"
    return re.sub(place, lambda found: found[1] + home.badge(found[2]), text)


def linked_citation(text: str, home: Repository) -> str:
    others = re.sub(r"(?m)^(url|repository-code): .*\n", "", text)
    return f"{others}url: {home.url}\nrepository-code: {home.url}\n"


def link(home: Repository, root: Path = CHECKOUT) -> None:
    texts = {path: linked_notebook(path, home) for path in root.glob("notebooks/*.ipynb")}
    for name, linked in (("README.md", linked_readme), ("CITATION.cff", linked_citation)):
        texts[root / name] = linked((root / name).read_text(encoding="utf-8"), home)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    print(f"{len(texts)} files now name {home.url}. Commit and push them.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=f"make link URL={FORM}", prog="make link")
    parser.add_argument("URL", type=repository)
    link(parser.parse_args().URL)
