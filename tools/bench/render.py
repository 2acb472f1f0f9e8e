"""Turns results into Markdown tables. It needs no package but Python's own."""

from typing import Any

Row = dict[str, Any]


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "MISS"
    if isinstance(value, float):
        return f"{value:.{3 if abs(value) < 2 else 2 if abs(value) < 20 else 1}f}"
    return "" if value is None else str(value).replace("|", "\\|")


def _flat(row: Row) -> Row:
    flat = {}
    for key, value in row.items():
        if key == "times":
            flat |= {f"{name} us": us for name, us in value.items()}
        elif key == "errors":
            flat["failed"] = ", ".join(value)
        elif key != "problem" and (key != "config" or "best_us" in row):
            flat[key.replace("_", " ")] = value
    return flat


def table(rows: list[Row]) -> str:
    flat = [_flat(row) for row in rows]
    columns = sorted(dict.fromkeys(key for row in flat for key in row), key=lambda key: key in ("target", "met"))
    lines = [columns, ["---"] * len(columns), *([_cell(row.get(key)) for key in columns] for row in flat)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown(results: Row) -> str:
    about = ", ".join(f"{key}: {value}" for key, value in results["about"].items())
    return "\n\n".join([about, *(f"## {name}\n\n{table(rows)}" for name, rows in results["sections"].items())])
