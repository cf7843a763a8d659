"""Headers that let Horovod's source compile against current TensorFlow."""

import shlex
from pathlib import Path

# TensorFlow has moved these. Only Horovod's op for use inside XLA needs what they declare. We sum
# outside compiled functions, so they turn that one file's code off.
_OF_THE_XLA_OP = (
    "xla/client/xla_builder.h",
    "xla/service/custom_call_target_registry.h",
    "xla/service/hlo.pb.h",
    "xla/shape.h",
    "xla/xla_data.pb.h",
    "tf2xla/xla_op_kernel.h",
    "tf2xla/xla_op_registry.h",
)
# A build for GPUs asks a TensorFlow stream for its CUDA stream by a function that has been removed.
_STREAM = """#pragma once
#include "xla/stream_executor/stream.h"
namespace stream_executor::gpu {
inline GpuStreamHandle AsGpuStreamValue(Stream* stream) {
  return static_cast<GpuStreamHandle>(stream->platform_specific_handle().stream);
}
}
"""
_HEADERS = dict.fromkeys(_OF_THE_XLA_OP, "#undef HAVE_GPU\n") | {
    "xla/stream_executor/stream.h": _STREAM
}
# GCC 13's headers no longer bring these along.
_INCLUDES = ("cstdint", "stdexcept", "string")


def write_headers(folder: Path) -> str:
    """Returns the compiler flags that use them."""
    for name, text in _HEADERS.items():
        header = folder / "tensorflow/compiler" / name
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text(text)
    return shlex.join(["-iquote", str(folder), "-w", *(f"-include{name}" for name in _INCLUDES)])
