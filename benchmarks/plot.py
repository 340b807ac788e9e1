"""The picture of the throughput benchmark."""

import matplotlib.figure

from benchmarks.loaders import PEERS

_COLOURS = dict(zip(["asrdata", *PEERS], ["#1f6feb", "#e8a33d", "#c9703a", "#5aa469", "#9b8ec4"], strict=True))


def plot(results, path):
    figure = matplotlib.figure.Figure((8, 0.62 * len(results) + 0.9), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(_COLOURS)
    for place, (name, colour) in enumerate(_COLOURS.items()):
        ratios = [speeds[name] / max(speeds[peer] for peer in PEERS) for speeds in results.values()]
        bars = axes.barh([row + place * height for row in range(len(ratios))], ratios, height, color=colour, label=name)
        if name == "asrdata":
            axes.bar_label(bars, fmt="%.1f\N{MULTIPLICATION SIGN}", padding=3)
    axes.set_yticks([row + 0.4 - height / 2 for row in range(len(results))], list(results))
    axes.axvline(1, color="0.5", linewidth=0.8)
    axes.set_xlabel("Speed, where the fastest peer is 1")
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)
