"""The last step of `make test` notices a changed key, number or verdict."""

from pathlib import Path
from types import SimpleNamespace

import pandas as pd

from scripts.notebooks import key_faults, table_faults
from tomutils.commands import runner
from tomutils.report import Finding, Report
from tomutils.storage import reference


def saved(folder, slug="table_a", accuracy=0.5, verdict="measured"):
    report = Report("own", SimpleNamespace(out_dir=folder))
    report.save(slug, pd.DataFrame({"accuracy": [accuracy]}), Finding(verdict, "", 1, "toy"))
    return Path(folder)


def test_a_run_is_held_to_the_published_tables_and_rows(tmp_path):
    published = saved(tmp_path / "figures")

    def faults(name, is_whole=True, **changes):
        return list(table_faults(saved(tmp_path / name, **changes), published, is_whole))

    assert faults("same", accuracy=0.5 + 1e-12) == []
    (number,) = faults("number", accuracy=0.500001)
    (verdict,) = faults("verdict", verdict="untestable")
    assert "own/table_a.csv" in number and "The row of own.table_a" in verdict
    assert "own/table_a.csv is only in figures." in faults("lacking", slug="table_b")
    assert not any("table_a" in fault for fault in faults("part", False, slug="table_b"))


def test_a_notebook_is_held_to_the_keys_that_the_store_lists_for_it():
    listed = list(reference.read_rows("synthesis"))

    def faults(asked):
        return list(key_faults(runner.find(["06"]), SimpleNamespace(asked_by=lambda _: asked)))

    assert faults(listed) == []
    (fault,) = faults([*listed[2:], "another"])
    assert "asks for 1 keys that are not listed for it, and no longer for 2" in fault
