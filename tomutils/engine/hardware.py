"""Choose a device and dtype, and refuse a model that will not fit."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from tomutils.errors import TomutilsError, unknown

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
HEADROOM = 1.1  # for activations


def pick_device(device: str) -> str:
    """A torch device name, or "split" to spread the model over all CUDA devices."""
    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.append("mps")
    if n_gpus:
        present += [*(f"cuda:{index}" for index in range(n_gpus)), "cuda"]
    if device == "auto":
        return "split" if n_gpus > 1 else present[-1]
    if device not in present:
        raise unknown("or absent device", device, ["auto", *present])
    return device


def pick_dtype(dtype: str, device: str) -> torch.dtype:
    """16 bits where the hardware computes in them natively, and float32 elsewhere."""
    if dtype != "auto":
        if dtype not in DTYPES:
            raise unknown("dtype", dtype, ["auto", *DTYPES])
        return DTYPES[dtype]
    if device == "cpu":
        checks = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
        native = any(getattr(torch.cpu, check, lambda: False)() for check in checks)
        return torch.bfloat16 if native else torch.float32
    if device == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def free_bytes(device: str) -> int:
    if device == "split":
        return sum(free_bytes(f"cuda:{index}") for index in range(torch.cuda.device_count()))
    if device.startswith("cuda"):
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(torch.device(device))[0]
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container may be allowed less than the machine has
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def check_fits(name: str, n_parameters: int, dtype: torch.dtype, device: str) -> None:
    needed, free = n_parameters * dtype.itemsize * HEADROOM, free_bytes(device)
    if needed > free:
        halve = ", dtype 'bfloat16'" if dtype == torch.float32 else ""
        where = "the GPUs" if device == "split" else device
        raise TomutilsError(
            f"{name} needs about {needed / 1e9:.1f} GB of memory, but {free / 1e9:.1f} GB is free "
            f"on {where}. Use a smaller model or size{halve}, or a larger machine."
        )
