"""What building Horovod needs when its own variables ask for sums on the GPU."""

import os
import shutil
import sysconfig
from pathlib import Path

from heptrkx.errors import InputError

_WITHOUT = "Or unset it: gradients are small, and are then summed on the host."
_WHEELS_NCCL = Path(sysconfig.get_path("purelib"), "nvidia/nccl")  # of tensorflow[and-cuda]


def gpu_settings() -> dict[str, str]:
    """Those of Horovod's variables that make another wheel. None, unless one asks for the GPU."""
    if not any(name.startswith("HOROVOD_GPU") and value for name, value in os.environ.items()):
        return {}
    prefixes = ("HOROVOD_GPU", "HOROVOD_NCCL", "HOROVOD_CUDA", "HOROVOD_BUILD_CUDA")
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


def wants_nccl() -> bool:
    return "NCCL" in gpu_settings().values()


def check_toolkit() -> None:
    home = os.environ.get("HOROVOD_CUDA_HOME")
    places = [f"{home}/bin/nvcc"] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    if wants_nccl() and not any(map(shutil.which, places)):
        asked = next(name for name, value in gpu_settings().items() if value == "NCCL")
        raise InputError(
            f"{asked}=NCCL needs the CUDA toolkit, and {places[0]} was not found. Load your "
            f"cluster's CUDA module, or set HOROVOD_CUDA_HOME. {_WITHOUT}"
        )


def nccl_variables(scratch: Path) -> dict[str, str]:
    """Point the build at the NCCL that came with TensorFlow, unless the user names another."""
    library = _WHEELS_NCCL / "lib/libnccl.so.2"
    named = any(name.startswith("HOROVOD_NCCL") for name in os.environ)
    if named or not (wants_nccl() and library.exists()):
        return {}
    (scratch / "libnccl.so").symlink_to(library)  # the name that a linker looks for
    return {
        "HOROVOD_NCCL_INCLUDE": str(_WHEELS_NCCL / "include"),
        "HOROVOD_NCCL_LIB": str(scratch),
        "HOROVOD_NCCL_LINK": "SHARED",
    }
