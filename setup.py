"""The packages, with the C++ sources and libraries. The other metadata is in pyproject.toml."""

import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

from setuptools import Distribution, find_packages, setup
from setuptools.command.build_py import build_py

NATIVE, IN_PLACE = Path("native").absolute(), Path("heptrkx/lib")
tools = SimpleNamespace(**runpy.run_path("heptrkx/system/native_build.py"))


class WithLibraries(build_py):
    """Compiles the native library for each instruction set. First use makes up for any gap."""

    def run(self) -> None:
        super().run()
        folder = IN_PLACE if self.editable_mode else self.build_lib / IN_PLACE
        digest = tools.source_digest(NATIVE, "heptrkx")
        wanted = {tools.installed_name(each, digest): each for each in tools.instruction_sets()}
        folder.mkdir(exist_ok=True)
        for path in folder.iterdir():
            if path.name not in wanted:
                path.unlink()
        for name, instructions in wanted.items():
            if not (folder / name).exists():
                self._make(folder / name, instructions.flags.split())

    def _make(self, path: Path, flags: list[str]) -> None:
        partial = path.with_suffix(".partial")
        if (IN_PLACE / path.name).exists():
            shutil.copyfile(IN_PLACE / path.name, partial)
        elif not (cxx := tools.compiler()):
            return self.warn(f"{path.name} is left out, since there is no C++ compiler")
        else:
            options = {"CMAKE_CXX_COMPILER": cxx, "HEPTRKX_CPU_FLAGS": flags}
            try:
                tools.build(NATIVE, "heptrkx", options, partial)
            except tools.BuildError as error:
                return self.warn(f"{path.name} is left out: {error}")
        partial.replace(path)


class ForThisPlatform(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    packages=[*find_packages(include=["heptrkx*"]), "heptrkx.native"],
    package_dir={"heptrkx": "heptrkx", "heptrkx.native": "native"},
    cmdclass={"build_py": WithLibraries},
    distclass=ForThisPlatform,
)
