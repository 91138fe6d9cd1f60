"""Install tomutils beside a notebook service's own packages. The setup cell runs this.

It runs from a copy that has no dependencies yet, so it imports only the standard library.
"""

import subprocess
import sys
from importlib import invalidate_caches, metadata

KEPT = "torch", "numpy", "ipywidgets"


def install(url: str) -> None:
    """pip keeps each package of KEPT that is there, or stops with the conflict.

    pyvene asks for ipywidgets 8, which it never imports and which Colab cannot draw. So pip is
    given pyvene's other needs, and not pyvene. tomutils comes last: if it is there, all is.
    """
    kept = [f"{name}=={own.version}" for name in KEPT for own in metadata.distributions(name=name)]
    ours = metadata.requires("tomutils") or []
    (pyvene,) = (need for need in ours if need.startswith("pyvene"))
    _pip("--no-deps", pyvene)
    theirs = [need for need in metadata.requires("pyvene") or [] if "ipywidgets" not in need]
    _pip(*(need for need in ours if need != pyvene), *theirs, *kept)
    _pip("--no-deps", url)


def _pip(*arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", *arguments]
    if status := subprocess.run(command).returncode:
        sys.exit(status)
    invalidate_caches()


if __name__ == "__main__":
    install(sys.argv[1])
