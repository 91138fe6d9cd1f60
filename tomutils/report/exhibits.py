"""Saving tables and figures with their provenance."""

import json
import os
import platform
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from IPython.display import Markdown, display
from matplotlib.figure import Figure

from tomutils.errors import TomutilsError, unknown
from tomutils.report.display import say, show_caption, show_figure, show_link, show_title
from tomutils.report.findings import CLAIM, Finding, Keys, claim_digest, claims
from tomutils.report.plots import png_of
from tomutils.report.stats import Estimates, worded
from tomutils.report.verdicts import Evidence, Kind, claim_of, judged
from tomutils.settings.base import BaseSettings, as_json, as_recorded, replay_in
from tomutils.storage import captions, index, keeping, runs
from tomutils.storage.cells import to_csv, to_markdown
from tomutils.storage.runs import COLUMNS, FORMAT

if TYPE_CHECKING:
    from tomutils.engine import LanguageModel

COLUMNS_IN_VIEW = 8
PACKAGES = ("tomutils", "torch", "transformers", "peft", "numpy", "pandas")


class Report:
    """Writes one notebook's exhibits under `settings.out_dir`."""

    def __init__(self, paper: str, settings: BaseSettings) -> None:
        self.paper, self.settings = _plain_name("paper", paper), settings
        stated = claims(paper)
        self._claims = stated[CLAIM].fillna("").to_dict("index")
        self._headlines = set(stated.index[stated.headline.notna()])
        self._tested = set(stated.index[stated.quantity.notna()])
        self._readings = stated.reading.dropna().to_dict()
        self._is_confirmatory: dict[str, bool] = {}
        self._models: dict[str, dict[str, object]] = {}
        self._saved: dict[str, dict[str, object]] = {}
        self._run_id, self._started = runs.run_id(), time.monotonic()
        pd.set_option("display.html.use_mathjax", False)  # a "$" in a table stays a "$"
        self.replay = replay_in(settings)
        if getattr(settings, "_declared", None):  # so this is a notebook
            say(*_opening(settings))

    def live(self) -> AbstractContextManager[None]:
        """Within this block models really run, even if their answers are stored."""
        return self.replay.paused() if self.replay else nullcontext()

    @contextmanager
    def testing(self, *slugs: str) -> Iterator[None]:
        """What models are asked within this block are the items that decide these exhibits' claims.

        A claim is exploratory unless all of them were stored under its row as it reads today.
        """
        digests = {slug: claim_digest(self.paper, slug) for slug in slugs}
        stamping: AbstractContextManager[list[str]] = (
            self.replay.under(digests.values()) if self.replay else nullcontext([])
        )
        with stamping as stamps:
            yield
        for slug, digest in digests.items():
            is_earlier = all(digest in stamp.split() for stamp in stamps)
            in_other_blocks = self._is_confirmatory.get(slug, True)
            self._is_confirmatory[slug] = in_other_blocks and bool(stamps) and is_earlier

    def claim(self, slug: str, claim: str, paper_value: str = "", paper_source: str = "") -> None:
        """Say what an exhibit of your own tests. Without this, its claim is left blank."""
        self._claims[slug] = dict(zip(CLAIM, (claim, paper_value, paper_source), strict=True))

    def uses(self, label: str, model: "LanguageModel", **details: object) -> None:
        """Name a model in the records of the exhibits saved from now on."""
        self._models[label] = {
            "name": model.name,
            "revision": model.revision,
            "dtype": model.dtype_name,
            "device": model.device.type,
            "layers": model.n_layers,
            **details,
        }

    def uses_endpoint(self, label: str, name: str, base_url: str, **details: object) -> None:
        """Like `uses`, for a model that is served at `base_url`."""
        self._models[label] = {"name": name, "endpoint": base_url, **details}

    def exhibit(
        self,
        slug: str,
        trials: pd.DataFrame | None = None,
        *,
        table: pd.DataFrame,
        model: str,
        effect: Estimates | Evidence = (),
        control: Estimates = (),
        faults: Sequence[str] = (),
        kind: Kind = "pretrained",
        quantity: str = "",
        value: str = "",
        n: int | None = None,
        note: str = "",
        **shown: Any,
    ) -> None:
        """Judge `effect` and `control` by the exhibit's row in the table of claims, and `save` it.

        The scorecard's `value` and `n` are by default those of `effect`. An exhibit whose row
        states no quantity is "measured", and names its own `quantity`. `shown` are options of
        `save`, such as `figure`.
        """
        evidence = (
            effect if isinstance(effect, Evidence) else Evidence(effect, control, kind, faults)
        )
        cases = evidence.cases
        claim = claim_of(f"{self.paper}.{slug}") if slug in self._tested else None
        if n is None:
            n = min((case.n for case in cases.values()), default=0 if claim else len(table))
        effects = worded(cases if isinstance(evidence.effects, Mapping) else [*cases.values()])
        value = value or f"{claim.quantity if claim else quantity}: {effects or 'unknown'}"
        if claim:
            finding = judged(claim, evidence, value, n, model, note)
        else:
            finding = Finding("measured", value, n, model, note)
        self.save(slug, table, finding, items=trials, **shown)

    def save(
        self,
        slug: str,
        table: pd.DataFrame | None,
        finding: Finding,
        *,
        items: pd.DataFrame | None = None,
        figure: Figure | None = None,
        summary: pd.DataFrame | None = None,
        shown: bool = True,
        keys: Keys | None = None,
        origin: str = "",
        pictured: pd.DataFrame | None = None,
        reading: str = "",
    ) -> None:
        """Write an exhibit, update the scorecard, and show the figure and the verdict.

        A `summary` is a long table laid out for reading. It is shown, and is the Markdown file.
        A figure that is not to be `shown` is only written. `keys` say how `tomutils compare`
        pairs the rows of `items`; a paper's own exhibits have theirs in its table of claims.
        An `origin` is for an exhibit whose numbers do not come from where the notebook's do.
        What an illustration shows beyond its numbers, such as a story, is `pictured` in the record.
        A `reading` is the one sentence under the exhibit. By default it is the finding's, or else
        that of the table of claims, in which {} stands for our value.
        """
        claim = self._claims.get(_plain_name("exhibit", slug), dict.fromkeys(CLAIM, ""))
        row = {"id": f"{self.paper}.{slug}", **claim, **asdict(finding)}
        by_verdict = row.pop("reading")
        stated = self._readings.get(slug, "{}") if finding.verdict == "measured" else "{}"
        row["headline"] = slug in self._headlines
        row["exploratory"] = not self._is_confirmatory.get(slug)
        stem = self.settings.out_dir / self.paper / slug
        record = self._record(row, figure) | ({"origin": origin} if origin else {})
        record["reading"] = reading or by_verdict or stated.format(finding.our_value)
        if pictured is not None:
            record["pictured"] = pictured.to_dict("list")
        if keys and items is not None:
            for name in {*keys.groups, *keys.item} - {*items}:
                raise unknown("column of items", name, map(str, items.columns))
            record["keys"] = keys._asdict()
        text = json.dumps(record, indent=2, ensure_ascii=False, default=as_json)
        contents = {".json": f"{text}\n".encode()}
        if table is not None:
            contents[".csv"] = to_csv(table)
        if items is not None:
            contents[".items.csv"] = to_csv(items)
        if figure is not None:
            contents[".png"] = png_of(figure)
        elif table is not None:
            contents[".md"] = (to_markdown(table if summary is None else summary) + "\n").encode()
        with runs.locked(self.settings.out_dir):
            earlier_folder = keeping.set_aside(self.settings.out_dir, stem, record)
            runs.write_exhibit(self.settings.out_dir, stem, contents)
        self._saved[slug] = row | {"claim": row["claim"] or slug}
        texts = captions.described(record)
        title = texts["title"].removeprefix("Ours: ")
        show_title(f"The claim: {title}" if finding.subject_kind else texts["title"], row["id"])
        if figure is not None and shown:
            show_figure(figure, contents[".png"], texts["title"])
        if summary is not None:
            if (columns := len(summary.columns)) > COLUMNS_IN_VIEW:
                say(f"This table has {columns} columns, so you may have to scroll it sideways.")
            display(Markdown(to_markdown(summary)))
        show_caption(texts)
        if earlier_folder:
            index.write(earlier_folder)
            place = f"{keeping.EARLIER}/{earlier_folder.name}"
            say(f"This folder had that exhibit under other settings. It is now in {place}.")

    def not_run(self, slug: str, remedy: str) -> None:
        """Mark an exhibit as not run, unless an earlier run left results for it here."""
        if (self.settings.out_dir / self.paper / f"{slug}.csv").exists():
            say(f"Not run, so the earlier {slug} results in out_dir stay. {remedy}")
        else:
            self.save(slug, None, Finding("not run", "", 0, "", remedy))

    def show_scorecard(self) -> None:
        """Show the rows that this notebook has written."""
        rows = pd.DataFrame(self._saved.values(), columns=COLUMNS)
        rows["verdict"] = list(map(runs.qualified_verdict, self._saved.values()))
        display(Markdown(to_markdown(rows[["claim", "verdict", "model"]])))
        index.write(self.settings.out_dir)

    def link_to_index(self) -> None:
        """Show a link to the run's index.html, from where this notebook lies or will be saved."""
        out_dir = self.settings.out_dir
        home = out_dir / "notebooks" if runs.running_notebook() else Path.cwd()
        address = Path(os.path.relpath(out_dir / "index.html", home)).as_posix()
        show_link("All of this run's results, on one page", address)

    def _record(self, row: dict[str, object], figure: Figure | None) -> dict[str, object]:
        record: dict[str, object] = {
            "format": FORMAT,
            "run_id": self._run_id,
            "scorecard": row,
            "settings": as_recorded(self.settings),
            "models": self._models,
            "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
            "platform": f"{platform.system()} {platform.machine()}",
            "written": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds_into_notebook": round(time.monotonic() - self._started),
        }
        if notebook := runs.running_notebook():
            record["notebook"] = notebook
        if replay := self.replay:
            manifest = replay.manifest.model_dump(
                include={"size", "models", "finished", "versions"}
            )
            counts = {"stored": len(replay.served - replay.measured), "live": len(replay.measured)}
            record["measurements"] = manifest | counts | {"changed_model": replay.is_bypassed}
        if figure is not None:  # the wording that a redrawing cannot get from the numbers
            xlabel = next(filter(None, (ax.get_xlabel() for ax in figure.axes)), "")
            record["figure"] = {"title": figure.get_suptitle(), "xlabel": xlabel}
        return record


def _opening(settings: BaseSettings) -> list[str]:
    """The sentences that a notebook shows before its first result."""
    origin, *contents = settings.summary()
    if replay := replay_in(settings):
        origin += f" They were made on {replay.manifest.finished}. {index.AGAIN}"
    elif problem := settings._replay:
        origin += f" The stored measurements cannot be used. {problem}"
    folder = settings.out_dir
    if "out_dir" not in settings.model_fields_set:
        usual = keeping.usual_folder(folder).name
        reason = f", as runs/{usual} has others that were made under other settings"
        contents.append(f"The results go to runs/{folder.name}{reason * (folder.name != usual)}.")
    return [origin, *contents]


def _plain_name(kind: str, name: str) -> str:
    """`name`, checked to be safe in a path and in an id whose parts a dot separates."""
    if not re.fullmatch(r"\w[\w -]*", name):
        raise TomutilsError(f"Name the {kind} with letters, digits and underscores, not {name!r}.")
    return name
