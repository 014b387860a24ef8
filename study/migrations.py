"""A study.json of an earlier format, in today's terms."""

import shlex
from dataclasses import asdict
from typing import Any

from study import papers
from study.experiments import Study
from study.values import Values, read_values
from visual_curricula.runfolder.earlier_recipes import defaults_kept

FACTORS = {"movement": "speed", "lighting": "lightings", "complexity": "subset", "age": "subset"}  # by curriculum


def migrate(saved: dict[str, Any]) -> dict[str, Any]:
    """Its further seeds are trained as its first ones were, so the recipes of its day become flags."""
    if saved["format"] == 1:
        saved = from_format_1(saved)
    kept = saved["study"].setdefault("kept_defaults", {})
    for run in saved["runs"].values():
        defaults = defaults_kept(run["settings"], saved["format"])
        kept.setdefault(run["settings"]["learner"], {}).update(defaults)
        run["values"] = defaults | run["values"]
    return saved


def from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """It held command lines, and called an experiment a block."""

    def values(words: list[str]) -> Values:
        return read_values(shlex.join(words))

    study = saved["study"] | {"hold_out": False, "paired": False}

    experiments = []
    for block in saved["blocks"]:
        same = {name: block[name] for name in ("part", "learner", "curriculum", "variant", "data", "one_seed")}
        cells = saved["cells"]["{part}/{learner}/{curriculum}/{variant}".format(**block)]
        conditions = {
            label: {"role": label, "values": values(block["arms"].get(label, [])), "runs": names}
            for label, names in cells.items()
        }
        compared = [f"{name} retrieval" for name in block["tasks"] if block["part"] in ("S1", "S2")]
        experiments.append(
            dict(same, conditions=conditions, metrics=block["tasks"], compared=compared, values=values(block["flags"]))
        )
    for run in saved["runs"].values():
        run |= {"values": values(run["flags"]), "metrics": run.pop("tasks")}
        run["factors"] = [FACTORS.get(run["settings"]["curriculum"], "blur")]
    metrics = {name: asdict(metric) for name, metric in papers.metrics(Study(**study)).items()}
    return saved | {"study": study, "experiments": experiments, "metrics": metrics}
