"""Choose a device and dtype, and refuse a model that will not fit."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from tomutils.errors import TomutilsError, unknown

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
HEADROOM = 1.1  # for activations
GPU_SHARE = 0.85  # of a GPU's free memory that weights may take
SPILL = 0.25  # the share of a model that may wait in main memory when the GPUs are too small


def pick_device(device: str) -> str:
    """A torch device name, or "gpus" to spread the model over all CUDA devices."""
    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.append("mps")
    if n_gpus:
        present += [*(f"cuda:{index}" for index in range(n_gpus)), "cuda"]
    if device == "auto":
        return "gpus" if n_gpus else present[-1]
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


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def release_freed_memory() -> None:
    """glibc keeps what each thread has freed, which adds up to gigabytes over several models."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


def free_bytes(device: str) -> int:
    if device.startswith("cuda"):
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(torch.device(device))[0]
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container may be allowed less than the machine has
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def placement(name: str, n_bytes: int, device: str) -> dict[str, object]:
    """The arguments that make `from_pretrained` put `n_bytes` of weights on `device`."""
    if device == "gpus":
        indices = range(torch.cuda.device_count())
        limits: dict[int | str, int] = {
            i: int(GPU_SHARE * free_bytes(f"cuda:{i}")) for i in indices
        }
        on_gpus, limits["cpu"] = sum(limits.values()), free_bytes("cpu")
        if n_bytes - on_gpus <= min(SPILL * n_bytes, limits["cpu"]):
            return {"device_map": "auto", "max_memory": limits}
        needed, free = n_bytes / GPU_SHARE, on_gpus / GPU_SHARE
    else:
        needed, free = n_bytes * HEADROOM, free_bytes(device)
        if needed <= free:
            return {"device_map": device}
    raise TomutilsError(
        f"{name} needs about {needed / 1e9:.1f} GB of memory, but {free / 1e9:.1f} GB is free "
        f"({device}). Use a smaller model or size, a 16-bit dtype, or a larger machine."
    )
