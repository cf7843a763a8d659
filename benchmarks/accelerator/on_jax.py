"""Compiling an exported step with JAX, for any of its devices, and running it."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

from benchmarks.accelerator.exported import ExportedStep


def compile_step(step: ExportedStep, device: Any) -> Any:
    """A function of the batch, the factors and the variables, which it changes in place.

    `device` may be one of a topology, which need not exist.
    """
    on_device = jax.sharding.SingleDeviceSharding(device)
    arguments = list(step.batch.values()), step.steps["factors"][0], list(step.variables.values())
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=on_device), arguments
    )
    results = [step.steps["gradient"], np.zeros(3, np.float32), *step.variables.values()]
    call = _primitive(step.module, [jax.core.ShapedArray(x.shape, x.dtype) for x in results])

    def function(batch: Any, factors: Any, variables: Any) -> Any:
        vector, figures, *changed = call.bind(*batch, factors, *variables)
        return vector, figures, changed

    return jax.jit(function, donate_argnums=2).lower(*shapes).compile()


def compiled_bytes(compiled: Any) -> int:
    """What the compiler says that one call needs."""
    stats = compiled.memory_analysis()
    held = stats.argument_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes
    return held + stats.temp_size_in_bytes


def stepper(step: ExportedStep, compiled: Any) -> Callable[[], tuple[Any, Any]]:
    """Each call takes a step, and returns its vector and its figures, still on the device."""
    batch, variables = jax.device_put([list(step.batch.values()), list(step.variables.values())])
    each = jax.device_put(list(step.steps["factors"]))
    factors = itertools.chain(each, itertools.repeat(each[-1]))

    def take_step() -> tuple[Any, Any]:
        vector, figures, variables[:] = compiled(batch, next(factors), variables)
        return vector, figures

    return take_step


def _primitive(module: str, results: list[Any]) -> Primitive:
    """JAX's way to call a StableHLO module from within one of its own functions."""
    primitive = Primitive("exported_step")
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *_: results)

    def lower(context: Any, *arguments: Any) -> Any:
        own = context.module_context
        parsed = ir.Module.parse(module)
        main: Any = ir.SymbolTable(parsed.operation)["main"]
        types = main.type.results
        name = mlir.merge_mlir_modules(own.module, "step", parsed, own.symbol_table)
        return func.CallOp(types, ir.FlatSymbolRefAttr.get(name), arguments).results

    mlir.register_lowering(primitive, lower)
    return primitive
