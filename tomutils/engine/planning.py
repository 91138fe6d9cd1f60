"""What loading a model would take, without its weights, on this machine or on another."""

from dataclasses import dataclass

from tomutils.engine.hardware import (
    Fit,
    fit,
    free_bytes,
    pick_dtype,
    pick_precision,
)
from tomutils.engine.precision import WEIGHT_BYTES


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
) -> Plan:
    """The plan by which `load_model` would load an unquantised model.

    `device` is as `pick_device` gives it.
    `free` and `main` are the bytes that are free on the device and in main memory, by default now.
    For a second model, give the first one's `room` as `free`.
    """
    free = free_bytes(device) if free is None else free
    precision = pick_precision(dtype, device, n_weights, free)
    size = n_weights * (WEIGHT_BYTES.get(precision) or pick_dtype(precision, device).itemsize)
    placement, on_device = fit(size, device, free, main)
    return Plan(precision, placement, size, int(free - on_device))
