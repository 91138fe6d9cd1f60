"""Install tomutils beside a notebook service's own packages. The setup cell runs this.

It runs from a copy that has no dependencies yet, so it imports only the standard library.
"""

import shutil
import subprocess
import sys
from importlib import invalidate_caches, metadata
from pathlib import Path

KEPT = "torch", "numpy", "ipywidgets"
COPY = ".tomutils-setup"  # the folder into which the setup cell fetches the bare copy


def install(url: str, needs: list[str]) -> None:
    """Install `needs`, and then tomutils from `url`, so that an installed tomutils is complete.

    pip keeps the installed version of each KEPT package, or stops at the conflict. pyvene asks for
    ipywidgets 8, which it never imports and which Colab cannot draw. So pip is given pyvene's other
    needs, and not pyvene.
    """
    pins = [
        f"{name}=={installed.version}"
        for name in KEPT
        for installed in metadata.distributions(name=name)
    ]
    (pyvene,) = (need for need in needs if need.startswith("pyvene"))
    _pip("--no-deps", pyvene)
    pyvene_needs = [need for need in metadata.requires("pyvene") or [] if "ipywidgets" not in need]
    _pip(*(need for need in needs if need != pyvene), *pyvene_needs, *pins)
    _pip("--no-deps", url)


def _pip(*arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", *arguments]
    if (process := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise RuntimeError(f"pip could not install tomutils:\n{process.stderr[-2000:]}")
    invalidate_caches()


if __name__ == "__main__":
    requirements = metadata.Distribution.at(max(Path(COPY).glob("*.dist-info"))).requires
    shutil.rmtree(COPY)
    install(sys.argv[1], requirements or [])
