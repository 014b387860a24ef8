"""The figures made of runs: scores, curves, and what each model was measured to have seen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from curricula import DEFAULT_LIGHTING
from study import charts, grid, wording
from study.charts import Dots, Figure, Line, Panel
from study.grid import UNTRAINED, Block
from study.results import Results, Sample

Reading = Callable[[dict[str, Any]], float]  # of one line of a log
GROUP_NUMBERS = {"g0": 0, "g1": 1, "g2": 2, "adult": 3}
MOST_POINTS = 200  # of a curve; longer ones are averaged in stretches
SHARPNESS: tuple[str, Reading] = ("Sharpness (grey levels)", lambda line: line["sharpness"])
SEEN: dict[str, tuple[str, Reading]] = {
    "movement": ("Spacing of the frames drawn", lambda line: line["spacing"]),
    "lighting": ("Lightings drawn", lambda line: sum(share > 0 for share in line["lightings"].values())),
    "complexity": ("Mean edge ratio drawn", lambda line: line["edge_ratio"]),
    "age": (
        "Age group drawn (0 to 2; adults 3)",
        lambda line: sum(GROUP_NUMBERS.get(group, 1.5) * share for group, share in line["subsets"].items()),
    ),
}
ABLATIONS = {
    "figS3": "Figure S3. VideoMAE with other optimisers",
    "figS4": "Figure S4. VideoMAE at other frame rates",
    "figS5": "Figure S5. VideoMAE with shorter and longer stages",
}


def _y_label(results: Results, task: str) -> str:
    return grid.task_title(results.plan.study, task) + " (%)"


def _dots(samples: dict[str, Sample], prefix: str = "") -> list[Dots]:
    return [Dots(prefix + arm, sample.values, wording.style(arm), sample.note) for arm, sample in samples.items()]


def _labelled(arm: str, notes: Sequence[str]) -> str:
    note = next(filter(None, notes), "")
    return f"{arm} ({note})" if note else arm


def scores_panel(results: Results, block: Block, task: str) -> Panel:
    """The untrained encoder is given in words: on the axis it would squeeze the modes together."""
    samples = results.scores(block, task)
    untrained = samples.pop(UNTRAINED).value(1)
    x_label = f"Mode (untrained: {untrained.number() or untrained.note})"
    return charts.dots(wording.block_title(block), x_label, _y_label(results, task), _dots(samples))


def scores_figure(results: Results, name: str, title: str, blocks: Sequence[Block], tasks: Sequence[str]) -> Figure:
    study = results.plan.study
    panels = [
        scores_panel(results, block, task)
        for block in blocks
        for task in grid.distinct(study, [task for task in tasks if task in block.tasks])
    ]
    return Figure(
        name, title, panels, [wording.DOTS, "Each panel has its own scale.", *wording.caveats(study, blocks, tasks)]
    )


def baselines_figure(results: Results, blocks: Sequence[Block]) -> Figure:
    panels, notes = [], [wording.DOTS]
    for block in blocks:
        samples, y_label = results.scores(block, "imagenet"), _y_label(results, "imagenet")
        if block.part == "fig7a":
            panels.append(charts.dots("(a) ESS at one speed", "Speed", y_label, _dots(samples)))
            continue
        default = samples[DEFAULT_LIGHTING].values
        rule = ("default lighting", default[0]) if default else None
        groups = [replace(group, style=0) for group in _dots(samples)]
        panels.append(charts.dots("(b) ESS under one lighting", "Lighting", y_label, groups, rule))
        notes.append(
            "(b) has one seed and a cosine schedule, so it is not to be compared with (a). In the paper, "
            "the nine skyboxes score 95.09% to 100.83% of the default lighting's accuracy."
        )
    notes += wording.caveats(results.plan.study, blocks)
    return Figure("figure-7", "Figure 7. Single speeds and single lightings", panels, notes)


def log_panel(results: Results, block: Block, y_label: str, reading: Reading) -> Panel:
    """Each mode's mean over its seeds, by epoch."""
    series = []
    for arm, sample in results.from_logs(block, len).items():
        logs = [results.runs[name].log for name in sample.names]
        means = [fmean(map(reading, lines)) for lines in zip(*logs, strict=True)]
        stretch = -(-len(means) // MOST_POINTS) or 1
        points = [(i + 1.0, fmean(means[i : i + stretch])) for i in range(0, len(means), stretch)]
        series.append(Line(_labelled(arm, [sample.note]), points, wording.style(arm)))
    return charts.lines(wording.block_title(block), "Epoch", y_label, sorted(series, key=lambda line: line.style))


def loss_panel(results: Results, block: Block) -> Panel:
    return log_panel(results, block, "Training loss", lambda line: line["loss"])


def learning_panel(results: Results, block: Block, task: str) -> Panel:
    final = results.scores(block, task)
    along = {epoch: results.scores(block, task, epoch=epoch) for epoch in results.kept(block)}
    along[results.settings(block)["epochs"]] = final
    series = []
    for arm in block.arms:
        samples = ({0: final[UNTRAINED]} if UNTRAINED in final else {}) | {e: found[arm] for e, found in along.items()}
        points = [(epoch, fmean(sample.values)) for epoch, sample in samples.items() if sample.values]
        seeds = [(epoch, value) for epoch, sample in samples.items() for value in sample.values]
        label = _labelled(arm, [sample.note for sample in reversed(samples.values())])
        series.append(Line(label, points, wording.style(arm), seeds))
    series.sort(key=lambda line: line.style)
    return charts.lines(wording.block_title(block), "Epochs trained", _y_label(results, task), series)


def curve_figures(results: Results, blocks: Sequence[Block]) -> list[Figure]:
    stand_ins = wording.caveats(results.plan.study, blocks, [])
    seen = [log_panel(results, block, *SEEN.get(block.curriculum, SHARPNESS)) for block in blocks]
    about_seen = (
        "Read from the logs, which measure the batches that the model was given: the mean difference of neighbouring "
        "pixels for blur, the common spacing of the frames for movement, and the lightings, edge ratios and people "
        "drawn. Under shuffled an epoch "
        "mixes the settings. The random order counts as 1.5."
    )
    about_loss = (
        "Means over the seeds. Each loss is on the data of its own epoch, so a lower one is not a better model."
    )
    figures = [
        Figure("seen", "What each model saw", seen, [about_seen, *stand_ins]),
        Figure(
            "loss", "Training loss", [loss_panel(results, block) for block in blocks], [about_loss, *stand_ins], True
        ),
    ]
    if curved := [block for block in blocks if results.kept(block)]:
        tasks = ["toybox" if "toybox" in block.tasks else "toybox-category" for block in curved]
        panels = [learning_panel(results, block, task) for block, task in zip(curved, tasks, strict=True)]
        notes = ["Linear probes on the encoders kept along the way. Lines join means; a dot is a seed."]
        notes += wording.caveats(results.plan.study, curved, list(dict.fromkeys(tasks)))
        figures.append(Figure("learning", "Learning curves", panels, notes, True))
    return figures


def ablation_figure(results: Results, part: str, blocks: Sequence[Block]) -> Figure:
    (task,) = blocks[0].tasks
    groups = [group for block in blocks for group in _dots(results.scores(block, task), f"{block.variant}, ")]
    panels = [loss_panel(results, block) for block in blocks]
    panels.append(charts.dots("Final encoders", "Variant and mode", _y_label(results, task), groups))
    notes = [
        f"{wording.DOTS} The variants differ in their recipe on purpose: the tests compare dev with anti within each.",
        *wording.caveats(results.plan.study, blocks),
    ]
    return Figure(f"figure-{part.removeprefix('fig')}", ABLATIONS[part], panels, notes)
