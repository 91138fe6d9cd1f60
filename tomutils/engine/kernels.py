"""Linear layers that take and give float32, but multiply with torch's faster CPU kernels."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import torch
from torch import nn

from tomutils.engine.contents import tensor_digest

BLOCK = 64  # inputs that are rotated together
FEW_ROWS = 24
TRANSPOSE_BYTES = 2.5e9  # for all models together


class Kernel:
    """A weight matrix in FBGEMM's layout, as float16. Products and sums stay in float32."""

    def __init__(self, weight: torch.Tensor) -> None:
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight, None)

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # it never changes

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(rows, self.packed)

    def weight(self) -> torch.Tensor:
        return torch.ops.quantized.linear_unpack_fp16(self.packed)[0]

    def backward(self, gradient: torch.Tensor) -> torch.Tensor:
        """The gradient with respect to the input rows.

        Unpacking is slow, so the first layers that need their transposes keep them.
        """
        if self not in _transposes:
            weight = self.weight()
            if 2 * weight.numel() + sum(n for _, n in _transposes.values()) > TRANSPOSE_BYTES:
                return gradient @ weight
            _transposes[self] = Kernel(weight.T.contiguous()), 2 * weight.numel()
        return _transposes[self][0](gradient)


_transposes: WeakKeyDictionary[Kernel, tuple[Kernel, int]] = WeakKeyDictionary()


class Int8Kernel(Kernel):
    """8-bit weights and inputs, with a scale for each output and for each token.

    A few inputs of a language model are far larger than the rest, which would then round to
    zero. Rotating inputs and weights alike spreads them out (Ashkboos et al., 2024, QuaRot).
    """

    # Without VNNI, sums of 8-bit products overflow unless the inputs have only 7 bits.
    levels: ClassVar[int] = 127 if getattr(torch.cpu, "_is_vnni_supported", bool)() else 63

    def __init__(self, weight: torch.Tensor) -> None:
        weight = _rotated(weight)
        scales = weight.abs().amax(dim=1).clamp(min=1e-30).double() / 127
        with warnings.catch_warnings(action="ignore"):  # torch means to move these calls
            zeros = torch.zeros(len(weight), dtype=torch.long)
            rounded = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
            self.packed = torch.ops.quantized.linear_prepack(rounded, None)

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        rows = _rotated(rows)
        scales = rows.abs().amax(dim=1, keepdim=True).clamp_(min=1e-30)
        product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
        return product(rows / scales, 1 / self.levels, self.levels + 1, self.packed).mul_(scales)

    def weight(self) -> torch.Tensor:
        return _rotated(torch.ops.quantized.linear_unpack(self.packed)[0].dequantize())


def _rotated(rows: torch.Tensor) -> torch.Tensor:
    """`rows` after a Hadamard rotation of each block of inputs. Doing this twice undoes it."""
    size = min(BLOCK, rows.shape[1] & -rows.shape[1])
    return (rows.reshape(-1, size) @ _hadamard(size)).view(rows.shape)


@cache
def _hadamard(size: int) -> torch.Tensor:
    import scipy.linalg  # only int8 needs it

    return torch.tensor(scipy.linalg.hadamard(size) / size**0.5, dtype=torch.float32)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, kernel: Kernel) -> torch.Tensor:
        context.kernel = kernel
        return kernel(rows)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return context.kernel.backward(gradients[0]), None


class PackedLinear(nn.Linear):
    """A linear layer that holds its weight only in a kernel's layout.

    Whatever needs the weight itself, to read, write, save, move or train it, turns the layer back
    into an ordinary one. So no change to a weight can be lost.
    """

    kernel: Kernel
    tied: list[nn.Parameter]  # the weight, if the embeddings hold it anyway

    @classmethod
    def adopt(cls, layer: Any, kind: type[Kernel], is_tied: bool) -> None:
        """Turn an ordinary linear layer into a packed one, in place."""
        weight = layer.weight
        del layer.weight
        layer.kernel, layer.tied = kind(weight.detach().float()), [weight] * is_tied
        # Cache keys cover buffers, and so they cover what was packed.
        digest = torch.tensor(list(f"{kind.__name__} {tensor_digest(weight)}".encode()))
        layer.register_buffer("digest", digest, persistent=False)
        layer.__class__ = cls

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        rows = hidden.reshape(-1, self.in_features)
        output = _Product.apply(rows, self.kernel) if rows.requires_grad else self.kernel(rows)
        output = output.view(*hidden.shape[:-1], self.out_features)
        return output if self.bias is None else output + self.bias

    def unpacked(self) -> nn.Linear:
        """This layer, turned back into an ordinary `nn.Linear` in place."""
        (weight,) = self.tied or [nn.Parameter(self.kernel.weight(), requires_grad=False)]
        del self.kernel, self.tied, self.digest
        self.__class__ = nn.Linear  # type: ignore[assignment]
        self.weight = weight
        return self

    def __getattr__(self, name: str) -> Any:
        return self.unpacked().weight if name == "weight" else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            self.unpacked().weight = value
        else:
            super().__setattr__(name, value)

    def train(self, mode: bool = True) -> Any:
        return self.unpacked().train() if mode else super().train(False)

    def _apply(self, fn: Callable, recurse: bool = True) -> Any:
        probe = torch.empty(0)
        return self if fn(probe) is probe else self.unpacked()._apply(fn, recurse)

    def _save_to_state_dict(self, *args: Any) -> None:
        self.unpacked()._save_to_state_dict(*args)

    def _load_from_state_dict(self, state: dict, prefix: str, *args: Any) -> None:
        if f"{prefix}weight" in state:
            self.unpacked()
        nn.Linear._load_from_state_dict(self, state, prefix, *args)


class BFloat16Linear(nn.Linear):
    """A linear layer that holds an ordinary bfloat16 weight, and rounds its input to match."""

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        rows = hidden.reshape(-1, self.in_features).to(self.weight.dtype)
        n = len(rows)
        if n > 16:  # each new shape compiles a kernel, so the count is rounded up
            rows = nn.functional.pad(rows, (0, 0, 0, -n % (16 if n < 256 else 64)))
        output = nn.functional.linear(rows, self.weight)[:n].to(hidden.dtype)
        output = output.reshape(*hidden.shape[:-1], self.out_features)
        return output if self.bias is None else output + self.bias


class _FrozenProduct(torch.autograd.Function):
    """`rows @ weight.T` by `product`, for a frozen weight, of which no float32 copy is kept."""

    @staticmethod
    def forward(
        context: Any, rows: torch.Tensor, weight: torch.Tensor, product: Callable
    ) -> torch.Tensor:
        context.weight, context.product = weight, product
        return product(rows, weight)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _FrozenProduct.apply(gradients[0], context.weight.T, context.product), None, None


def _widened_product(rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return rows @ weight.to(rows.dtype).T


class WideningLinear(nn.Linear):
    """A linear layer that holds a frozen 16-bit weight, and multiplies in float32."""

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        rows = hidden.reshape(-1, self.in_features)
        output = _FrozenProduct.apply(rows, self.weight, _widened_product)
        output = output.view(*hidden.shape[:-1], -1)
        return output if self.bias is None else output + self.bias


def _onednn_product(rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`rows @ weight.T`, by oneDNN.

    oneDNN lays its second operand out anew in each call, so a few rows take that place.
    """
    product = torch.ops.mkldnn._linear_pointwise
    if len(rows) <= FEW_ROWS and weight.is_contiguous():
        return product(weight, rows.contiguous(), None, "none", [], "").T.contiguous()
    return product(rows.contiguous(), weight, None, "none", [], "")


class OneDNNLinear(nn.Linear):
    """A float32 linear layer that multiplies with oneDNN, as MKL is slow on AMD processors."""

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        weight, rows = self.weight, hidden.reshape(-1, hidden.shape[-1])
        if (
            len(rows) < 4
            or weight.requires_grad
            or not (hidden.is_cpu and hidden.dtype == weight.dtype == torch.float32)
            or torch.is_autocast_enabled("cpu")
            or torch._C._are_functorch_transforms_active()
        ):
            return super().forward(hidden)
        if rows.requires_grad:
            output = _FrozenProduct.apply(rows, weight, _onednn_product)
        else:
            output = _onednn_product(rows, weight)
        output = output.view(*hidden.shape[:-1], len(weight))
        return output if self.bias is None else output + self.bias
