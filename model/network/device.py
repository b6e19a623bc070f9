"""Where the network runs, and at which precision."""

import os
import warnings
from functools import cache

import torch


@cache
def get_best_device() -> torch.device:
    """Return CUDA, else Apple's MPS, else the CPU. LABELTOOL_DEVICE=cpu selects the CPU."""
    if os.environ.get("LABELTOOL_DEVICE", "").lower() != "cpu" and (
        device := torch.accelerator.current_accelerator(check_available=True)
    ):
        try:
            # A visible GPU is unusable if this build of torch has no kernels for it.
            matrix = torch.ones(2, 2, device=device)
            (matrix @ matrix).sum().item()
            return device
        except RuntimeError as error:
            warnings.warn(f"Using the CPU, because torch fails on {device}: {error}", stacklevel=1)
    return torch.device("cpu")


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes in bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def use_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that computes in bfloat16 if `device` has it."""
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, has_bfloat16(device))
