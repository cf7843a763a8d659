"""Putting a benchmark's tables and plots into the docs, in place of the last run's."""

import datetime
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from heptrkx.system.machine import cores_per_rank

DOCS = Path(__file__).parent.parent / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def machine(*packages: str) -> str:
    cpu = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", cpu)
    vectors = "AVX-512" if "avx512f" in cpu else "AVX2" if "avx2" in cpu else "128-bit vectors"
    versions = ", ".join(f"{package} {metadata.version(package)}" for package in packages)
    return (
        f"Measured on {cores_per_rank(1)} cores of {name[1] if name else 'a CPU'} ({vectors}) "
        f"with {versions}, {datetime.date.today()}."
    )


def publish(page: str, section: str, *paragraphs: str) -> None:
    """Print the text, and put it between the page's markers for `section`."""
    text, path = "\n\n".join(paragraphs), DOCS / page
    print(text, end="\n\n", flush=True)
    start, end = f"<!-- {section} -->", f"<!-- /{section} -->"
    before, found, rest = path.read_text().partition(start)
    if not found or end not in rest:
        raise SystemExit(f"{path} lacks the markers {start} and {end}")
    path.write_text(f"{before}{start}\n{text}\n{end}{rest.partition(end)[2]}")


def save(figure: Any, name: str) -> None:
    (DOCS / "figures").mkdir(exist_ok=True)
    figure.savefig(DOCS / "figures" / name, dpi=110)
