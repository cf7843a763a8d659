"""Importing TensorFlow, and the settings that it reads from the environment as it loads."""

import gc
import importlib
import os
import sys

# TensorFlow imports this if it can, and with it Keras, Matplotlib and much of SciPy. Otherwise
# `tf.keras` loads on first use.
_EAGER_KERAS = "keras.src.optimizers"


def prepare_tensorflow() -> None:
    """Set defaults; whatever the user's environment says is left alone."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # failures still arrive as exceptions
    # Reuse freed tensors' memory. With malloc every step faults its pages in afresh.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(1 << 24))  # its own stops at 64 GB
    # Some CPUs would get oneDNN's ops, with other rounding, another allocator and a banner.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def import_tensorflow() -> None:
    """With those settings, in half the time of a plain import."""
    prepare_tensorflow()
    if "tensorflow" in sys.modules:
        return
    collects, leaves_keras = gc.isenabled(), _EAGER_KERAS not in sys.modules
    gc.disable()  # it would go through the growing heap again and again, and find nothing
    if leaves_keras:
        sys.modules[_EAGER_KERAS] = None  # type: ignore[assignment]
    try:
        importlib.import_module("tensorflow")
    finally:
        if leaves_keras:
            del sys.modules[_EAGER_KERAS]
        if collects:
            gc.enable()
