"""The packages, with the C++ sources among them. The other metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["heptrkx*"]), "heptrkx.native"],
    package_dir={"heptrkx": "heptrkx", "heptrkx.native": "native"},
)
