"""Measure what the store lacks, and then refresh figures/ and the notebooks' outputs from it."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from scripts.publish import publish
from scripts.record import record
from tomutils.commands import runner
from tomutils.commands.verify import by_paper
from tomutils.errors import TomutilsError
from tomutils.storage.files import CHECKOUT

RUN = CHECKOUT / "runs" / "reference"


def require_committed_claims(root: Path = CHECKOUT) -> None:
    """Refuse to measure under a claim that git's history would not show to have come first."""
    status = ["git", "status", "--porcelain", "--untracked-files=all", "data/*_claims.csv"]
    if changed := subprocess.run(status, cwd=root, capture_output=True, text=True).stdout:
        raise TomutilsError(f"Commit the claims before measuring:\n{changed}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", help="by default, all")
    parser.add_argument(
        "--size", choices=["quick", "cpu"], default="cpu", help="only cpu is published"
    )
    args = parser.parse_args()
    require_committed_claims()
    named = runner.find(args.notebooks)
    batches = by_paper(named) | {"": [path for path in named if not by_paper([path])]}
    for paper, notebooks in batches.items():
        if paper:
            record(paper, notebooks, args.size, {})
        if notebooks and args.size == "cpu":
            shutil.rmtree(RUN, ignore_errors=True)
            runner.run(notebooks, {"out_dir": str(RUN)})
            publish(RUN)


if __name__ == "__main__":
    try:
        main()
    except TomutilsError as error:
        sys.exit(f"figures: {error}")
    except KeyboardInterrupt:
        sys.exit("figures: stopped. Commit data/reference, and run this again on any machine.")
