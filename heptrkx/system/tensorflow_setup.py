"""Settings that TensorFlow reads from the environment, so they must precede its import."""

import os


def prepare_tensorflow() -> None:
    """Set defaults; whatever the user's environment says is left alone."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # failures still arrive as exceptions
    # Reuse freed tensors' memory. With malloc every step faults its pages in afresh.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(1 << 24))  # its own stops at 64 GB
    # Some CPUs would get oneDNN's ops, with other rounding, another allocator and a banner.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
