"""Which engine the settings mean on this machine."""

from heptrkx.engines.build import compiler
from heptrkx.errors import InputError
from heptrkx.settings.sections import Config


def expected_engine(config: Config, accelerator: bool, built: bool = False) -> tuple[str, str]:
    """The engine and why. `built` says that the cache has the op, so no compiler is needed."""
    runtime = config.runtime
    if runtime.engine == "fused" and accelerator:
        raise InputError(
            "runtime.engine=fused runs on CPUs only, and this run has an accelerator; "
            "use runtime.engine=xla, or hide GPUs with CUDA_VISIBLE_DEVICES="
        )
    if runtime.engine != "auto":
        return runtime.engine, "as set"
    if not config.model.built_in and config.distributed.mode != "tpu":
        return "tf", "which runs any module; runtime.engine=xla compiles it"
    if accelerator:
        return "xla", "for the accelerator"
    if runtime.precision == "bfloat16":
        return "xla", "for bfloat16"
    if config.model.convolves:
        return "tf", "which skips the nodes that a layer does not need"
    if not built and compiler() is None:
        return "xla", "because the fused op needs a C++ compiler and none was found"
    return "fused", "the fastest on CPUs"
