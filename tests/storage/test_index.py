from types import SimpleNamespace

import pandas as pd
from bs4 import BeautifulSoup
from matplotlib.figure import Figure

from tomutils.report import Finding, Report
from tomutils.storage import index, runs

ODD = r"<script>a|b*c\</script>"


def test_the_page_shows_each_exhibit_with_its_files_and_keeps_text_as_text(tmp_path):
    settings = SimpleNamespace(out_dir=tmp_path, size="quick", model="me/mine <b>")
    (tmp_path / "notebooks").mkdir()
    (notebook := tmp_path / "notebooks/01 #mine.ipynb").touch()
    report = Report("lookback", settings)
    with runs.variables(**runs.naming(notebook)):
        report.save("behaviour", pd.DataFrame({"said": [ODD]}), Finding("measured", ODD, 7, "toy"))
        finding = Finding("reproduced", "0.9", 7, "toy")
        report.save("fresh_pointer", pd.DataFrame({"n": [7]}), finding, figure=Figure())
    Report("sums", settings).not_run("doubles", "Set a model.")
    index.write(tmp_path)

    page = BeautifulSoup((tmp_path / "index.html").read_text(encoding="utf-8"), "html.parser")
    assert page.h1.text == "Results for mine <b>" and not page.script
    main, table, own = page.select("details.exhibit")
    assert main.has_attr("open") and main.img["src"].startswith("data:image/png;base64,iVBOR")
    assert "Reproduced" in main.summary.text and "Llama-3-70B" in main.text
    assert table.td.text.strip() == ODD and "Set a model." in own.text
    assert "lookback/fresh_pointer.csv" in main.text and "notebooks/01 #mine.ipynb" in main.text
    assert all(link["href"].startswith("https://arxiv.org") for link in page("a")) and not page.link
