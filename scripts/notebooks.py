"""Run every notebook under nbmake, from an empty cache, and verify a few stored items meanwhile."""

import os
import shutil
import subprocess
import sys
from tempfile import TemporaryDirectory

from tomutils.commands import runner, verify
from tomutils.errors import TomutilsError

ITEMS = 4  # of each paper


def main(names: list[str]) -> None:
    notebooks = runner.find(names)
    chosen = verify.choose(notebooks, ITEMS, small=True, seed=0)
    with verify.verifying(chosen), TemporaryDirectory() as scratch:
        for notebook in notebooks:
            shutil.copy(notebook, scratch)
        flags = ["-q", "--nbmake", "--nbmake-timeout=1800", "--durations=0", "-n", "2"]
        environment = os.environ | {"TOMUTILS_CACHE": f"{scratch}/cache", "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-m", "pytest", *flags]
        if subprocess.run(command, cwd=scratch, env=environment).returncode:
            raise TomutilsError("A notebook failed.")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except TomutilsError as error:
        sys.exit(f"notebooks: {error}")
