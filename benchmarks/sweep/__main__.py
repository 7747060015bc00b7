"""Time every public function: `python -m sweep [WORDS...]`, from the benchmarks folder.

With words, only the cells that have one in their function or case are timed, and the stored map keeps its others.
"""

import argparse
import json
import warnings

import numpy as np
from timing import RESULTS, duration, machine, store

from sweep import arrays, features, report, tables, training
from sweep.cells import measure

FAMILIES = arrays, tables, features, training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--most", type=float, default=np.inf, help="leave out larger sizes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    path = RESULTS / "sweep.json"
    stored = json.loads(path.read_text())["cells"] if path.exists() else []
    found = {(row["function"], row["case"], row["size"]): row for row in stored}
    cells = [cell for family in FAMILIES for cell in family.cells()]
    for cell in cells:
        name = f"{cell.function}: {cell.case}, {cell.size:,}"
        if cell.size <= options.most and (not options.words or any(word in name for word in options.words)):
            row = found[cell[:3]] = measure(cell)
            beside = f"{row['ratio']:.2f}x {row['rival']}" if row["rival"] else ""
            print(name, duration(row["seconds"]), beside, flush=True)
    rows = [found[cell[:3]] for cell in cells if cell[:3] in found]
    store("sweep", {"machine": machine(["gumbelmax", "numba", "numpy", "torch", "jax", "polars"]), "cells": rows})
    report.chart(rows, RESULTS.parents[1] / "docs/images/sweep.png")
    print(*report.table(rows), sep="\n")


if __name__ == "__main__":
    main()
