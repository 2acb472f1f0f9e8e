"""Turns results into Markdown tables and a chart. It needs no package but Python's own."""

from html import escape
from typing import Any

Row = dict[str, Any]

COLOURS = {
    "rtkernels": "#0969da",
    "triton": "#e69f00",
    "cuda": "#009e73",
    "torch.compile": "#cc79a7",
    "eager": "#999999",
}
LABELS = {"triton": "Triton", "cuda": "CUDA, 4 values a lane", "eager": "PyTorch eager"}
CHARTED = (
    "copy bf16 50304x768",
    "copy e4m3 8192x50304",
    "copy bf16 2097152x16",
    "copy bf16 8191x8193",
    "add bf16 50257x768",
    "rotate+quantize 8192x17408",
    "rotate+scale 8192x17408",
    "transpose_quantize 8192x8192",
)
WIDTH, LEFT, TOP, FULL, BAR = 760, 220, 66, 470, 11


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "MISS"
    if isinstance(value, float):
        return f"{value:.{3 if abs(value) < 2 else 2 if abs(value) < 20 else 1}f}"
    return "" if value is None else str(value)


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


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR - 1}" fill="{colour}"/>'


def chart(results: Row) -> str:
    """An SVG with a bar for each contender, as a fraction of the speed of a copy."""
    timed = [row for rows in results["sections"].values() for row in rows if row.get("times") and "copy_us" in row]
    rows = [row for row in timed if row["case"] in CHARTED and row not in results["sections"].get("cpu", [])] or timed
    if not rows:
        raise ValueError("there is nothing to chart: measure the section transposes, hadamard or cpu")
    title = f"Speed as a fraction of a plain copy, on {results['about']['model']}"
    parts = [_text(16, 24, title, 'font-size="15" font-weight="bold"')]
    x = 16
    for name in (name for name in COLOURS if any(name in row["times"] for row in rows)):
        label = LABELS.get(name, name)
        parts += [_box(x, 37, 10, COLOURS[name]), _text(x + 15, 46, label)]
        x += 36 + 7 * len(label)
    y = TOP
    for row in rows:
        names = [name for name in COLOURS if name in row["times"]]
        label = f"transpose {row['case']}" if row["case"].startswith(("copy", "add")) else row["case"]
        parts.append(_text(LEFT - 8, y + BAR * len(names) / 2 + 4, label, 'text-anchor="end"'))
        for name in names:
            fraction = row["copy_us"] / row["times"][name]
            length = min(fraction, 1.08) * FULL
            parts.append(_box(LEFT, y, length, COLOURS[name]))
            parts.append(_text(LEFT + length + 4, y + 9, f"{fraction:.2f}", 'font-size="10"'))
            y += BAR
        y += 12
    ceiling = f'<path d="M{LEFT + FULL} {TOP - 6}V{y - 6}" stroke="#cccccc" stroke-dasharray="3"/>'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', ceiling, *parts, "</svg>\n"])
