"""Tables of results over seeds."""

import json
import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from memmods.training.files import PathLike, replacing


class Report:
    """Numbers by table, row, seed and column. Seeds are saved one by one and printed as means."""

    def __init__(self) -> None:
        self.tables: dict[str, dict[str, dict[str, dict[str, float]]]] = defaultdict(dict)

    def add(
        self, table: str, row: str, values: Mapping[str, float], seed: int | None = None
    ) -> None:
        """Record one seed's ``values``, or those of a row that has no seeds."""
        seeds = self.tables[table].setdefault(row, {})
        seeds["" if seed is None else f"seed {seed}"] = {k: float(v) for k, v in values.items()}

    def __str__(self) -> str:
        from tabulate import tabulate

        printed = []
        for title, rows in self.tables.items():
            lines = [{"": name} | _summary(list(seeds.values())) for name, seeds in rows.items()]
            table = tabulate(lines, "keys", tablefmt="github", disable_numparse=True)
            printed.append(f"{title}\n\n{table}\n")
        return "\n".join(printed)

    def save(self, path: PathLike, **context: Any) -> None:
        """Write every number as JSON, beside ``context``."""
        with replacing(path) as file:
            file.write(json.dumps(context | {"tables": self.tables}, indent=1).encode())


def _summary(seeds: list[dict[str, float]]) -> dict[str, str]:
    cells = {}
    for column in seeds[0]:
        values = [seed[column] for seed in seeds]
        mean = statistics.fmean(values)
        cells[column] = f"{mean:,.0f}" if abs(mean) >= 999.5 else f"{mean:.3g}"
        if len(set(values)) > 1:
            deviation = (sum((value - mean) ** 2 for value in values) / (len(values) - 1)) ** 0.5
            cells[column] += f" ± {deviation:.2g}"
    return cells
