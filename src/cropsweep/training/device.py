"""Which device trains, and in which precision."""

import ctypes
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch

_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def best_device(allow_gpu: bool = True) -> torch.device:
    if allow_gpu and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("mps" if allow_gpu and torch.backends.mps.is_available() else "cpu")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple MPS"
    return f"{torch.get_num_threads()}-thread {platform.machine()} CPU"


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    fast_gpu: bool = False  # see job.Resources

    @classmethod
    def choose(cls, device: torch.device, precision: str, fast_gpu: bool = False) -> "Hardware":
        if precision == "auto":
            precision = _fastest_precision(device)
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = True
        elif device.type == "cpu":
            _keep_freed_memory()
        return cls(device, precision, fast_gpu and device.type == "cuda")

    @property
    def winograd(self) -> bool:
        """Whether winograd.py gains. It needs full precision, and its costs are those of x86 processors."""
        vectors = torch.backends.cpu.get_cpu_capability()
        return self.device.type == "cpu" and self.precision == "fp32" and vectors.startswith("AVX")

    def autocast(self) -> AbstractContextManager[object]:
        half = self.precision != "fp32"
        return torch.autocast(self.device.type, _TYPES[self.precision] if half else None, enabled=half)

    def room_for_data(self) -> int:
        """The bytes of images that may stay on the device. Other trials may share the card."""
        return torch.cuda.mem_get_info(self.device)[0] // 8 if self.fast_gpu else 0

    def gradient_scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")


def _keep_freed_memory() -> None:
    """glibc hands each step's tensors back to the kernel, and faulting them in again costs up to a fifth."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # as in malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        # Releases before 2.35 refuse so high a threshold, and are best left to adjust their own.
        if mallopt(mmap_threshold, 1 << 30):
            mallopt(trim_threshold, 1 << 30)


def _fastest_precision(device: torch.device) -> str:
    """Half precision only where the chip has instructions for it: emulated, it is slower than fp32."""
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return "bf16" if generation >= 8 else "fp16" if generation == 7 else "fp32"
    # torch has no public test for these instructions.
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"
