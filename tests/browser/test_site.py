"""The site as `make site` builds it, and the explorers on it."""

import re
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

import nbformat
import pandas as pd
import pytest
import vl_convert
from bs4 import BeautifulSoup
from playwright.sync_api import expect

from tomutils.commands import runner
from tomutils.storage.files import CHECKOUT

pytestmark = pytest.mark.slow


@pytest.fixture
def address(tmp_path):
    """Where `tmp_path / "site"` is served, below the root as on GitHub Pages."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/site"
        server.shutdown()


def test_the_site(page, address, tmp_path):
    """One test, since each worker that got a part of it would build the site again."""
    site = tmp_path / "site"
    options = ["-q", "-W", "-c", "website", "-d", tmp_path / "trees", ".", site]
    subprocess.run([sys.executable, "-m", "sphinx", *options], cwd=CHECKOUT, check=True)
    check_that_every_link_and_picture_is_there(site)
    check_that_no_page_is_wider_than_a_phone(page, site)
    check_search_themes_and_solutions(page, address)
    for number, check in {"01": check_patches, "03": check_walks, "04": check_games}.items():
        page.goto((site / f"notebooks/{runner.find([number])[0].stem}.html").as_uri())
        check(page.locator(".explorer"))
    assert not page.errors


def pages_of(site):
    return [path for path in site.rglob("*.html") if not path.parent.name.startswith("_")]


def check_that_every_link_and_picture_is_there(site):
    soups = {path: BeautifulSoup(path.read_bytes(), "html.parser") for path in pages_of(site)}
    ids = {path: {tag["id"] for tag in soup.select("[id]")} for path, soup in soups.items()}
    for path, soup in soups.items():
        for tag in soup.select("article a[href], article img"):
            if not (link := urlsplit(tag.get("href") or tag["src"])).scheme:
                target = (path.parent / unquote(link.path)).resolve() if link.path else path
                assert target.exists(), (path.name, link.geturl())
                assert not link.fragment or link.fragment in ids[target], (path.name, link.geturl())
    listed = [
        a["href"].partition("#")[2]
        for a in soups[site / "website/exhibits.html"].select(".exhibits a")
    ]
    assert sorted(listed) == sorted(pd.read_csv(CHECKOUT / "figures/scorecard.csv").id)
    papers = dict.fromkeys(name.partition(".")[0] for name in listed)
    assert list(papers) == ["lookback", "ood", "bip", "games", "rote", "synthesis"]
    assert len(soups[site / "index.html"].select("article img")) == len(papers)


def check_that_no_page_is_wider_than_a_phone(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    for path in pages_of(site):
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path.name


def check_search_themes_and_solutions(page, address):
    page.goto(f"{address}/search.html?q=rejuvenation")
    expect(page.locator("#search-results a", has_text="ROTE").first).to_be_visible()
    page.goto(f"{address}/notebooks/04_repeated_games.html")
    solution = page.get_by_text("Pure copying produces the paper")
    expect(solution).to_be_hidden()
    page.get_by_text("Solution", exact=True).first.click()
    expect(solution).to_be_visible()
    backgrounds = set()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def check_patches(explorer):
    """At the last layer, a patch of the last token must give the donor's answer."""
    explorer.locator("[name=pair_]").fill("2")
    explorer.locator("[name=layer_]").fill("35")
    expect(explorer).to_contain_text("at layer 35")
    text = explorer.locator("svg").text_content()
    donors, own = re.findall(r"whose answer is ([a-z]+)(?=Story)", text)
    assert f"it says “{own}”" in text and f"at layer 35, “{donors}”" in text


def check_walks(explorer):
    expect(explorer.locator("text", has_text="0.08")).to_have_count(12)  # the prior
    explorer.locator("[name=step_]").fill("3")
    expect(explorer).to_contain_text("Step 3. Walks to")
    explorer.locator("[name=policy_]").select_option(index=1)
    shares = explorer.locator("text", has_text=re.compile(r"^\d\.\d\d$"))
    expect(shares).to_have_count(2)
    assert sum(map(float, shares.all_text_contents())) == pytest.approx(1, abs=0.011)


def check_games(explorer):
    games = pd.read_csv(CHECKOUT / "data/large_models_partners.csv")
    game = games.query("player == 'GPT-4o' and strategy == 'QA' and partner == 'cycle'").iloc[0]
    explorer.locator("[name=player_]").select_option(label="GPT-4o, QA")
    explorer.locator("[name=partner_]").select_option(label="cycle")
    expect(explorer).to_contain_text("against “cycle”")
    letters = explorer.locator("text", has_text=re.compile("^[RPS]$")).all_text_contents()
    assert sorted(letters) == sorted((game.partner_moves + game.moves).upper())
    explorer.locator("[name=player_]").select_option(label="People")
    expect(explorer).to_contain_text("never met that partner")


def test_an_explorer_draws_itself_on_a_mock_of_colabs_page(page):
    cells = nbformat.read(runner.find(["04"])[0], 4).cells
    (cell,) = (cell for cell in cells if "import explore" in cell.source)
    vega = f"{vl_convert.javascript_bundle()}\nexport default window.vegaEmbed;"
    headers = {"Access-Control-Allow-Origin": "*"}
    page.route(
        "**/vega-embed@*",
        lambda route: route.fulfill(body=vega, content_type="text/javascript", headers=headers),
    )
    page.set_content(
        f"<script>google = {{colab: {{}}}}</script>{cell.outputs[-1].data['text/html']}"
    )
    check_games(page.locator(".explorer"))
