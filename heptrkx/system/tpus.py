"""The TPU of this machine, if it is a TPU VM. Nothing here loads a TPU library."""

from importlib import metadata
from pathlib import Path
from typing import NamedTuple

INSTALL = (
    "in the checkout, `pip install '.[tpu]'` and then "
    "`pip install --force-reinstall --no-deps tensorflow-tpu==2.20.0`"
)


class Tpu(NamedTuple):
    name: str
    memory: int  # bytes for each replica


SMALLEST = Tpu("v2 or v3", 8 << 30)
_GOOGLE = "0x1ae0"
_BY_PCI_ID = {
    "0x0027": SMALLEST,
    "0x005e": Tpu("v4", 16 << 30),  # half of the chip's, in case its two cores are two replicas
    "0x0062": Tpu("v5p", 47 << 30),  # likewise
    "0x0063": Tpu("v5e", 16 << 30),
    "0x006f": Tpu("v6e", 31 << 30),
}
_PCI_DEVICES = Path("/sys/bus/pci/devices")


def local_tpu() -> Tpu | None:
    for vendor in _PCI_DEVICES.glob("*/vendor"):
        if vendor.read_text().strip() == _GOOGLE and (
            tpu := _BY_PCI_ID.get(vendor.with_name("device").read_text().strip())
        ):
            return tpu
    return None


def has_tpu_build() -> bool:
    """Whether the TensorFlow that can drive a local TPU is installed."""
    return any(metadata.distributions(name="tensorflow-tpu"))


def usable_tpu() -> bool:
    return local_tpu() is not None and has_tpu_build()
