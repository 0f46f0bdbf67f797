"""Figures as Markdown rows, and as a chart."""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

PEERS = ["script", "langchain"]
COLOURS = {"icesync": "#1f6feb", "script": "#e3893b", "langchain": "#8b949e"}


@dataclass(frozen=True)
class Figure:
    work: str
    values: dict[str, float]
    unit: str = "s"
    note: str = ""

    def with_floor(self, seconds: float) -> "Figure":
        return replace(self, values=self.values | {"chroma": seconds})

    def show(self, value: float) -> str:
        if self.unit == "s" and value < 1:
            return f"{value * 1000:.0f} ms"
        return f"{value:.{0 if value >= 100 else 1}f} {self.unit}"

    def row(self) -> str:
        remarks = []
        if peers := [self.values[peer] for peer in PEERS if peer in self.values]:
            remarks.append(f"{min(peers) / self.values['icesync']:.2f} times the better peer")
        if "chroma" in self.values:
            remarks.append(f"{self.values['chroma'] / self.values['icesync']:.0%} of raw Chroma's rate")
        values = ", ".join(f"{who} {self.show(value)}" for who, value in self.values.items())
        return f"| {self.work} | {values} | {'; '.join(filter(None, [*remarks, self.note]))} |"


def typical(rounds: list[Figure]) -> Figure:
    """Each contender's median, over the rounds that it ran in."""
    contenders = dict.fromkeys(who for figure in rounds for who in figure.values)
    runs = {who: [figure.values[who] for figure in rounds if who in figure.values] for who in contenders}
    notes = [*dict.fromkeys(figure.note for figure in rounds if figure.note), f"median of {len(rounds)}"]
    notes += [f"{who} ran in {len(each)}" for who, each in runs.items() if len(each) < len(rounds)]
    return replace(rounds[0], values={who: median(each) for who, each in runs.items()}, note="; ".join(notes))


def chart(figures: list[Figure], file: Path) -> None:
    import matplotlib.pyplot as plt

    raced = [figure for figure in figures if figure.unit == "s" and set(PEERS) & set(figure.values)]
    canvas, axes = plt.subplots(figsize=(9, 0.62 * len(raced) + 0.9), layout="constrained")
    for offset, (who, colour) in enumerate(COLOURS.items()):
        ran = [(place, figure) for place, figure in enumerate(raced) if who in figure.values]
        places, times = [place + 0.27 * (offset - 1) for place, _ in ran], [figure.values[who] for _, figure in ran]
        bars = axes.barh(places, times, 0.25, color=colour, label=who)
        axes.bar_label(bars, [figure.show(figure.values[who]) for _, figure in ran], padding=3, fontsize=8)
    axes.set_yticks(range(len(raced)), [figure.work for figure in raced], fontsize=9)
    axes.set(xscale="log", xlabel="seconds, on a log scale")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    canvas.legend(loc="outside upper right", ncols=3, frameon=False)
    canvas.savefig(file, dpi=110)
