"""The picture of the throughput benchmark."""

import textwrap

import matplotlib.figure

_COLOURS = {
    "asrdata": "#1f6feb",
    "Lhotse": "#e8a33d",
    "Lhotse Shar": "#c9703a",
    "WebDataset": "#5aa469",
    "Hugging Face": "#9b8ec4",
    "DALI": "#57606a",
}


def plot(results, path):
    """Draw each job's speeds, by library. A library that cannot do a job has no bar there."""
    libraries = [name for name in _COLOURS if any(name in speeds for speeds in results.values())]
    fastest = [max(speeds[name] for name in speeds if name != "asrdata") for speeds in results.values()]
    figure = matplotlib.figure.Figure((8, 0.62 * len(results) + 1.2), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(libraries)
    for place, name in enumerate(libraries):
        ratios = [speeds.get(name, 0) / peer for speeds, peer in zip(results.values(), fastest, strict=True)]
        rows = [row + place * height for row in range(len(ratios))]
        bars = axes.barh(rows, ratios, height, color=_COLOURS[name], label=name)
        if name == "asrdata":
            axes.bar_label(bars, fmt="%.1f\N{MULTIPLICATION SIGN}", padding=3)
    labels = [textwrap.fill(work, 30) for work in results]
    axes.set_yticks([row + 0.4 - height / 2 for row in range(len(results))], labels)
    axes.axvline(1, color="0.5", linewidth=0.8)
    axes.set_xlabel("Speed, where the fastest peer is 1")
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper center", ncols=len(libraries), columnspacing=1)
    figure.savefig(path, dpi=110)
