"""What the report calls things, and what it says where our data or scale are not the papers'."""

from collections.abc import Sequence

from study import grid
from study.grid import DATASETS, TASKS, UNTRAINED, Block, Study

LEARNERS = {
    "moco": "MoCo",
    "temp-moco": "Temp-MoCo",
    "ess": "ESS",
    "byol": "BYOL",
    "videomae": "VideoMAE",
    "jepa-tt": "JEPA-TT",
    "simclr-tt": "SimCLR-TT",
}
ENDS = {
    "blur": ("blurred", "clear"),
    "movement": ("slow", "fast"),
    "lighting": ("default", "all"),
    "complexity": ("simple", "complex"),
    "age": ("g0", "g2"),
}
STYLES = ("dev", "anti", "early", "late", "shuffled", "random", "adult", UNTRAINED)  # each keeps its colour
DESIGNED = "The differences among the house's people were put in by design, so they say nothing about real infants."
SEEDS = "Mean ± standard error, with the number of seeds in brackets."
DOTS = "A dot is a seed; the bars mark the mean and its standard error."


def style(arm: str) -> int:
    arm = "adult" if arm == "adult-first" else arm
    return STYLES.index(arm) if arm in STYLES else 0


def learner(block: Block) -> str:
    return LEARNERS.get(block.learner, block.learner)


def mode(block: Block, arm: str) -> str:
    if arm in ("early", "late") and block.curriculum in ENDS:
        return f"{arm} ({ENDS[block.curriculum][arm == 'late']})"
    return arm


def block_title(block: Block) -> str:
    return ", ".join(word for word in (learner(block), block.curriculum, block.variant) if word not in ("", "none"))


def stand_in(study: Study, *datasets: str) -> list[str]:
    lacking = [DATASETS[name] for name in dict.fromkeys(datasets) if name not in study.data]
    notes = [f"The built-in house stands in for {' and '.join(lacking)}."] if lacking else []
    return notes + [DESIGNED] * (DATASETS["homeview"] in lacking)


def caveats(
    study: Study, blocks: Sequence[Block], tasks: Sequence[str] | None = None, paper: bool = False
) -> list[str]:
    """What stands in for what. With `paper`, also how far the paper's columns can be compared with ours."""
    tasks = list(dict.fromkeys(task for block in blocks for task in block.tasks)) if tasks is None else tasks
    notes = stand_in(study, *(block.data for block in blocks))
    replaced = [
        f"“{TASKS[task].stand_in_title}” for {DATASETS['stimuli'] if task == grid.SHAPE else TASKS[task].title}"
        for task in tasks
        if TASKS[task].dataset not in study.data
    ]
    if replaced:
        notes.append(f"Stand-ins for the test data: {'; '.join(replaced)}.")
    if not paper:
        return notes
    changes = ["data"] * bool(notes) + [f"scale (the {study.preset} preset)"] * (study.preset != "paper")
    changes += [f"flags ({'; '.join(study.flags)})"] * bool(study.flags)
    if changes:
        ours = f"Ours differ in {' and '.join(changes)}, so the two cannot be compared in size."
    else:
        ours = "Ours use its recipe on the folders given, whose content is not checked against the paper's data."
    return [*notes, f"The paper's columns are its own figures. {ours}"]
