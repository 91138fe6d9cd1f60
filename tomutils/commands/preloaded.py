"""Imports what the notebooks need, in the process from which their kernels are forked."""

import gc
import os
from importlib import import_module

from tomutils.settings.papers import PAPERS

LIBRARIES = [
    "ipykernel.kernelapp",
    "ipywidgets",
    "pooch",
    "pyarrow.parquet",
    "transformers.models.llama.modeling_llama",
    "tomutils.commands.kernels",
    "tomutils.engine.adapters",
]

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # any other GPU check breaks CUDA in a fork
gc.disable()
for library in LIBRARIES:
    import_module(library)
for package in (import_module(f"tomutils.{part}") for part in ("engine", "report", *PAPERS)):
    for name in package.__all__:
        getattr(package, name)
# pandas takes this process for a terminal, and would lay tables out for one.
import_module("pandas").set_option("display.max_columns", 20)
gc.freeze()  # so no kernel searches these objects for garbage, which would copy their pages
gc.enable()
