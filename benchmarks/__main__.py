"""Runs the benchmarks, prints each section and writes docs/performance.md. Arguments choose sections."""

import os
import sys

from benchmarks import breadth, methods, report, rounds, scale, surfaces, targets

SECTIONS = {
    "targets": ("Targets", targets.against_peers),
    "rounds": ("Rounds", rounds.latency),
    "shapes": ("Other shapes", breadth.shapes),
    "features": ("Families, penalties and covariances", breadth.features),
    "methods": ("Methods", methods.every_method),
    "interfaces": ("Interfaces", surfaces.every_interface),
    "intake": ("Loading data", surfaces.loading),
    "scale": ("Large sites", scale.large_sites),
    "load": ("Many sites and jobs", scale.under_load),
}


def main(chosen: list[str]) -> None:
    if unknown := set(chosen) - set(SECTIONS):
        sys.exit(f"There is no section {unknown.pop()}. Choose from: {', '.join(SECTIONS)}.")
    # An installed package has its bytecode, so timed commands must not compile theirs each time.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in chosen or SECTIONS:
        title, measure = SECTIONS[name]
        text = measure()
        print(f"## {title}\n\n{text}\n", flush=True)
        report.write({title: text}, [title for title, _ in SECTIONS.values()])


if __name__ == "__main__":
    main(sys.argv[1:])
