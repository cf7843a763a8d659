"""The values of `runtime.engine`."""

from dataclasses import dataclass

_MB = 1_000_000


@dataclass(frozen=True)
class EngineSpec:
    name: str
    implementation: str  # an engines.block.Engine, as `package.module:Class`
    devices: tuple[str, ...]
    process_bytes: int  # of the libraries and the compiler, before any data
    hop_bytes: int  # of the traced or compiled code of each hop
    precisions: tuple[str, ...] = ("float32",)
    activations: tuple[str, ...] = ("keep", "recompute", "invert")
    static_shapes: bool = False  # whether XLA compiles it, for each padded shape
    needs_kernel: bool = False  # whether it runs our C++, which must be built on this machine


_FUSED, _PLAIN = "heptrkx.engines.fused:FusedEngine", "heptrkx.engines.plain:PlainEngine"
ENGINES = {
    spec.name: spec
    for spec in (
        EngineSpec(
            "fused",
            _FUSED,
            ("CPU",),
            800 * _MB,
            5 * _MB,
            precisions=("float32", "bfloat16"),
            needs_kernel=True,
        ),
        EngineSpec("tf", _PLAIN, ("CPU", "GPU"), 850 * _MB, 15 * _MB, ("float32", "tf32")),
        EngineSpec(
            "xla",
            _PLAIN,
            ("CPU", "GPU", "TPU"),
            1050 * _MB,
            35 * _MB,
            precisions=("float32", "bfloat16", "tf32"),
            static_shapes=True,
        ),
    )
}
