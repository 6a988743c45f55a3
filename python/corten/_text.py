"""Plain text for terminals. Names come from models, so nothing in them may act on one."""

from collections.abc import Sequence


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000 or unit == "GB":
            break
        count /= 1000
    return f"{count:,.{0 if unit == 'bytes' else 1}f} {unit}"


def table(rows: Sequence[Sequence[object]], numbers_from: int | None = None) -> str:
    """Line up columns. Those from `numbers_from` on stand to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]

    def pad(column: int, cell: str) -> str:
        is_number = numbers_from is not None and column >= numbers_from
        return cell.rjust(widths[column]) if is_number else cell.ljust(widths[column])

    return "\n".join(
        "  ".join(map(pad, range(len(row)), row, strict=True)).rstrip() for row in cells
    )
