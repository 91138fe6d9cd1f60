"""Choose a device and dtype, and refuse a model that will not fit."""

import ctypes
import mmap
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import psutil
import torch

from tomutils.errors import TomutilsError, unknown

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# On an x86 processor: float32 activations, with narrower linear layers.
NARROW = BF16_MIXED, FP16_WEIGHTS, INT8 = "bf16-mixed", "fp16-weights", "int8"
LARGE = 1e9  # weights: below this, packing saves too little memory to be worth its time
HEADROOM = 1.1  # for activations
_MADV_PAGEOUT = 21
GPU_SHARE = 0.85  # of a GPU's free memory that weights may take
FLOAT32_SHARE = 0.6  # the same share for float32, in which activations are wider too
SPILL = 0.25  # the share of a model that may wait in main memory when the GPUs are too small
ROOT = Path("/")
# By cgroup version: its folder, its limit, and the entries of memory.stat that cannot be evicted.
CGROUP_V1 = "sys/fs/cgroup/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")
CGROUP_V2 = "sys/fs/cgroup", "memory.max", ("anon", "shmem")
Fit = Literal["whole", "offloaded", "refused"]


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
    """The torch dtype for a name. "auto" is 16 bits on hardware that has them natively, else 32."""
    if dtype in NARROW:
        if device != "cpu" or not _can_pack():
            raise TomutilsError(
                f"The dtype {dtype!r} needs device='cpu' and an x86 processor with AVX2. "
                f"Choose from: auto, {', '.join(DTYPES)}."
            )
        return torch.float32
    if dtype != "auto":
        if dtype not in DTYPES:
            raise unknown("dtype", dtype, ["auto", *DTYPES, *NARROW])
        return DTYPES[dtype]
    if device == "cpu":
        checks = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
        native = any(getattr(torch.cpu, check, lambda: False)() for check in checks)
        return torch.bfloat16 if native else torch.float32
    if device == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def pick_precision(dtype: str, device: str, n_weights: float, free: float | None = None) -> str:
    """The name of the precision to load in. "auto" picks one whose answers are those of float32.

    docs/precision.md has the evidence. `free` is the device's free bytes, by default now.
    """
    if dtype != "auto":
        return dtype
    if device == "cpu":
        return FP16_WEIGHTS if n_weights > LARGE and _can_pack() else "float32"
    free = free_bytes(device) if free is None else free
    return "float32" if 4 * n_weights <= FLOAT32_SHARE * free else "float16"


def _can_pack() -> bool:
    return "fbgemm" in torch.backends.quantized.supported_engines


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "not enough memory", "Invalid buffer size")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def release_freed_memory() -> None:
    """Return freed memory to the system.

    glibc keeps what each thread has freed, which adds up to gigabytes over several models.
    """
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


def page_out(tensor: torch.Tensor) -> None:
    """Let Linux drop the pages of a mapped file that hold `tensor`. Its values stay as they are."""
    if sys.platform == "linux" and not tensor.untyped_storage().resizable():
        start = tensor.data_ptr() - tensor.data_ptr() % mmap.PAGESIZE
        length = tensor.data_ptr() + tensor.nbytes - start
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), _MADV_PAGEOUT)


def free_bytes(device: str) -> int:
    if device == "gpus":
        return sum(free_bytes(f"cuda:{index}") for index in range(torch.cuda.device_count()))
    if device.startswith("cuda"):
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(torch.device(device))[0]
    room = list(_room_in_cgroups())
    if device.startswith("mps"):  # it shares main memory, of which Metal should use only a part
        torch.mps.empty_cache()
        room.append(torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory())
    return max(0, min([psutil.virtual_memory().available, *room]))


def _room_in_cgroups() -> Iterator[int]:
    """Yield the bytes left under each limit on this process, such as a container's or Slurm's."""
    listing = ROOT / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, held = CGROUP_V1 if controllers else CGROUP_V2
        process_group = Path(path.lstrip("/"))
        for folder in (ROOT / mount / group for group in (process_group, *process_group.parents)):
            with suppress(OSError, ValueError):  # a group that is hidden, or has no limit
                room = int((folder / limit).read_text())
                with suppress(OSError):  # some sandboxes give the limit alone
                    counts = map(str.split, (folder / "memory.stat").read_text().splitlines())
                    room -= sum(int(n) for name, n in counts if name in held)
                yield room


def fit(n_bytes: int, device: str, free: float, main: float | None = None) -> tuple[Fit, float]:
    """How `n_bytes` of weights go onto a device with `free` bytes, and how many end up there.

    `main` is the free main memory, by default now.
    """
    if device != "gpus":
        return ("whole", n_bytes) if n_bytes * HEADROOM <= free else ("refused", 0)
    if n_bytes <= (most := GPU_SHARE * free):
        return "whole", n_bytes
    main = free_bytes("cpu") if main is None else main
    return ("offloaded", most) if n_bytes - most <= min(SPILL * n_bytes, main) else ("refused", 0)


def placement(name: str, n_bytes: int, device: str) -> dict[str, object]:
    """The arguments that make `from_pretrained` put `n_bytes` of weights on `device`."""
    is_spread = device == "gpus"
    parts = [f"cuda:{i}" for i in range(torch.cuda.device_count())] if is_spread else [device]
    free = list(map(free_bytes, parts))
    verdict, _ = fit(n_bytes, device, sum(free))
    if verdict == "refused":
        needed = n_bytes / GPU_SHARE if is_spread else n_bytes * HEADROOM
        raise TomutilsError(
            f"{name} needs about {needed / 1e9:.1f} GB of memory, but {sum(free) / 1e9:.1f} GB is "
            f"free ({device}). Use a smaller model or size, a 16-bit dtype, or a larger machine."
        )
    if verdict == "whole" and len(parts) == 1:
        return {"device_map": parts[0]}
    limits = {index: int(GPU_SHARE * room) for index, room in enumerate(free)}
    return {"device_map": "auto", "max_memory": limits | {"cpu": free_bytes("cpu")}}


def key_width(config: Any) -> int:
    """The numbers that one layer caches for a token's keys, and as many again for its values."""
    heads = getattr(config, "num_attention_heads", 1)
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    return key_heads * (getattr(config, "head_dim", None) or config.hidden_size // heads)
