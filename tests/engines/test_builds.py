"""Building the op: for other CPUs, under sanitizers, from many ranks at once, or not at all."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import heptrkx
from heptrkx.system.cache import NATIVE
from heptrkx.system.compiler import load_target
from heptrkx.system.native_build import compiler
from tests.support import ROOT, flags, last_checkpoint, launch

pytestmark = pytest.mark.cpu

X86 = platform.machine() == "x86_64"
SOURCES = sorted(NATIVE.glob("network/*.cc"))
FLAGS = ["-std=c++17", "-O3", "-ffp-contract=fast", "-fno-math-errno"]
FLAGS += [f"-I{NATIVE / folder}" for folder in ("include", "network")]


def compile_self_test(folder, *options):
    sources = [*SOURCES, Path(__file__).parent / "self_test.cc"]
    cxx = [*compiler(), *FLAGS, *options, "-pthread"]

    def compile_one(source):
        subprocess.run([*cxx, "-c", source, "-o", folder / f"{source.stem}.o"], check=True)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compile_one, sources))
    subprocess.run([*cxx, *folder.glob("*.o"), "-o", folder / "self_test"], check=True)
    return subprocess.run([folder / "self_test"], capture_output=True, text=True, check=False)


@pytest.mark.extended
def test_the_kernels_own_tests_pass_under_address_sanitizer(tmp_path):
    done = compile_self_test(tmp_path, *target_flags(), "-O1", "-fsanitize=address")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "52 cases, 0 failures" in done.stdout


@pytest.mark.extended
@pytest.mark.parametrize(
    ("lanes", "method"),
    [(16, "emulation"), (16, "AMX"), (4, "emulation")],
    ids=["AVX-512", "AMX", "NEON"],
)
def test_the_tile_layouts_of_other_cpus(tmp_path, lanes, method):
    """Their vectors and AMX's registers are emulated, which tests all but the instructions."""
    layout = [f"-DHEPTRKX_VECTOR_LANES={lanes}", "-DHEPTRKX_PANEL_VECTORS=4"]
    layout += ["-DHEPTRKX_EMULATED_AMX", "-fsanitize=address"] * (method == "AMX")
    done = compile_self_test(tmp_path, *layout, "-O1", "-w")
    assert f" 0 failures, {lanes} lanes, bfloat16 by {method}" in done.stdout, done.stdout


@pytest.mark.extended
@pytest.mark.skipif(not X86, reason="the instructions are x86")
def test_the_build_for_a_cpu_with_bfloat16_has_its_instructions(tmp_path):
    cxx = [*compiler(), *FLAGS, "-march=sapphirerapids", "-c"]
    subprocess.run([*cxx, *SOURCES], cwd=tmp_path, check=True)
    code = subprocess.check_output(["objdump", "-d", tmp_path / "products.o"], text=True)
    assert all(name in code for name in ("vcvtne2ps2bf16", "vdpbf16ps", "tdpbf16ps"))


@pytest.mark.extended
@pytest.mark.skipif(not X86, reason="AVX2 is x86")
def test_ranks_that_start_together_build_once_and_the_avx2_build_is_right(tmp_path):
    env = {"HEPTRKX_CACHE": str(tmp_path), "HEPTRKX_KERNEL_FLAGS": "-march=haswell"}
    load = "import logging; logging.basicConfig(level=20); from heptrkx.engines import fused; "
    load += "fused.op_library()"
    statuses, output = launch("mpirun", ["-c", load], env=env)
    assert statuses == [0], output
    assert output.count("compiling the fused op") == 1
    assert len(list(tmp_path.glob("kernels/*.so"))) == 1

    line = [sys.executable, "-m", "pytest", "-q", "tests/engines/test_op.py"]
    line += ["tests/engines/test_hops.py"]
    done = subprocess.run(
        line, env=os.environ | env, cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout
    assert len(list(tmp_path.glob("kernels/*.so"))) == 1


def test_auto_takes_the_fused_engine_here(small):
    assert heptrkx.train(None, small)["engine"] == "fused"


@pytest.mark.slow
def test_weights_have_the_same_bits_on_any_number_of_threads(small, tmp_path):
    heptrkx.simulate(tmp_path / "large.h5", events=2, particles=1000)
    runs = []
    for threads in (1, 3):
        runs.append(tmp_path / f"threads{threads}")
        own = {"data.train": str(tmp_path / "large.h5"), "runtime.threads": threads}
        settings = small | own | {"output.dir": str(runs[-1]), "train.max_steps": 3}
        assert launch(None, ["-m", "heptrkx", "train", *flags(settings)])[0] == [0]
    np.testing.assert_equal(*map(last_checkpoint, runs))


@pytest.mark.slow
@pytest.mark.extended
def test_without_a_compiler_auto_says_that_it_falls_back_and_fused_is_an_error(small, tmp_path):
    env = {"HEPTRKX_CACHE": str(tmp_path / "cache"), "CXX": "no-such-compiler"}
    train = ["-m", "heptrkx", "train", *flags(small | {"batching.mode": "pad", "model.steps": 1})]
    statuses, output = launch(None, [*train, "--set=runtime.engine=fused"], env=env)
    assert statuses == [2]
    assert "CXX=no-such-compiler was not found" in output
    statuses, output = launch(None, train, env=env)
    assert statuses == [0]
    assert "chose xla, because the fused op needs a C++ compiler" in output


def test_a_failed_compile_is_one_line_and_a_log(tmp_path, monkeypatch):
    monkeypatch.setenv("HEPTRKX_CACHE", str(tmp_path))
    monkeypatch.setenv("CXX", f"{compiler()[0]} -fno-such-option")
    with pytest.raises(heptrkx.InputError, match=r"could not compile.*no-such-option.*\.log"):
        load_target("heptrkx", "the native library", str, {})
    assert not list(tmp_path.glob("kernels/*.so"))


def test_the_header_is_plain_c_and_the_library_exports_nothing_else():
    header = NATIVE / "include/heptrkx.h"
    check = [
        "-x",
        "c",
        "-std=c99",
        "-pedantic",
        "-Wall",
        "-Werror",
        "-fsyntax-only",
        "-include",
        header,
    ]
    subprocess.run([*compiler(), *check, os.devnull], check=True)
    library = load_target("heptrkx", "the native library", str, {})
    listed = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    functions = [line.split()[2] for line in listed.splitlines() if line.split()[1] == "T"]
    assert "heptrkx_merge_tracks" in functions
    assert [name for name in functions if f"{name}(" not in header.read_text()] == []
