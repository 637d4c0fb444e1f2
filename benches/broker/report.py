"""Prints the figures and their ratios as Markdown tables."""

from .peers import Figures
from .rows import LIMITS, RATIOS, TITLES

#: Figures by peer and row.
Results = dict[str, dict[str, Figures]]


def report(results: Results, wanted: list[str]) -> str:
    parkes = results.get("parkes", {})
    targets = [["Work", "Figure", "Parkes", "Peer", "Its figure", "Parkes is better by", "Target", "Met"]]
    for ratio in RATIOS:
        if ratio.row in wanted:
            ours = parkes.get(ratio.row, {}).get(ratio.figure)
            theirs = results.get(ratio.peer, {}).get(ratio.row, {}).get(ratio.figure)
            times = met = ""
            if ours and theirs:
                better = ours / theirs if ratio.figure.endswith("/s") else theirs / ours
                times, met = f"{better:.2f}x", verdict(better >= ratio.times)
            if ours or theirs:
                figures = [number(ours), ratio.peer, number(theirs)]
                targets.append([TITLES[ratio.row], ratio.figure, *figures, times, f"{ratio.times:g}x", met])
    for limit in LIMITS:
        if ours := parkes.get(limit.row, {}).get(limit.figure):
            title = f"{TITLES[limit.row]} of {parkes[limit.row]['messages']:,.0f}"
            outcome = [f"under {limit.most:g}", verdict(ours < limit.most)]
            targets.append([title, limit.figure, number(ours), "", "", "", *outcome])

    acks = [["Broker", "Grouped acks, messages/s", "Single acks, messages/s", "Grouping gains"]]
    for peer, rows in results.items():
        if "single-acks" in rows:
            grouped, single = rows["unbatched"]["messages/s"], rows["single-acks"]["messages/s"]
            acks.append([peer, number(grouped), number(single), f"{grouped / single:.2f}x"])
    return "\n\n".join(table(rows) for rows in (targets, acks) if len(rows) > 1)


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.{1 if value < 100 else 0}f}"


def verdict(met: bool) -> str:
    return "yes" if met else "NO"


def table(rows: list[list[str]]) -> str:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    lines = [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
