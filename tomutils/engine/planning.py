"""What loading a model would take, without its weights, on this machine or on another."""

from dataclasses import dataclass

from tomutils.engine.hardware import NARROW, Fit, fit, free_bytes, pick_dtype, pick_precision
from tomutils.engine.precision import narrowed_bytes


@dataclass(frozen=True)
class Plan:
    """The precision, placement and memory with which a model would be loaded."""

    precision: str  # as `load_model` names it
    placement: Fit
    weight_bytes: int
    room: int  # bytes that stay free on the device, for activations and other models


def plan(
    n_weights: int,
    device: str = "gpus",
    dtype: str = "auto",
    *,
    free: float | None = None,
    main: float | None = None,
    in_embeddings: int = 0,
    is_tied: bool = True,
) -> Plan:
    """The plan by which `load_model` would load an unquantised model.

    `device` is as `pick_device` gives it.
    `free` and `main` are the bytes that are free on the device and in main memory, by default now.
    For a second model, give the first one's `room` as `free`.
    A CPU's narrow precisions keep the embeddings in float32, so they are understated without
    `in_embeddings`, the vocabulary times the width. `is_tied` says whether the head shares those.
    """
    free = free_bytes(device) if free is None else free
    precision = pick_precision(dtype, device, n_weights, free)
    if precision in NARROW:
        in_blocks = n_weights - in_embeddings * (1 if is_tied else 2)
        size = narrowed_bytes(precision, n_weights, in_blocks, in_embeddings, is_tied)
    else:
        size = n_weights * pick_dtype(precision, device).itemsize
    placement, on_device = fit(size, device, free, main)
    return Plan(precision, placement, size, int(free - on_device))
