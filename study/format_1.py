"""A study.json of format 1, in today's terms. It held command lines, and called an experiment a block."""

import shlex
from dataclasses import asdict
from typing import Any

from study import papers
from study.experiments import Study
from study.values import Values, read_values
from visual_curricula.runfolder import runs

FACTORS = {"movement": "speed", "lighting": "lightings", "complexity": "subset", "age": "subset"}  # by curriculum


def migrate(saved: dict[str, Any]) -> dict[str, Any]:
    def values(words: list[str]) -> Values:
        return read_values(shlex.join(words))

    # Its further seeds are trained as its first ones were.
    settings = [run["settings"] for run in saved["runs"].values()]
    kept_defaults = {each["learner"]: runs.defaults_kept(each, run_format=1) for each in settings}
    study = saved["study"] | {"kept_defaults": kept_defaults, "hold_out": False, "paired": False}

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
        run |= {"values": kept_defaults[run["settings"]["learner"]] | values(run["flags"]), "metrics": run.pop("tasks")}
        run["factors"] = [FACTORS.get(run["settings"]["curriculum"], "blur")]
    metrics = {name: asdict(metric) for name, metric in papers.metrics(Study(**study)).items()}
    return saved | {"study": study, "experiments": experiments, "metrics": metrics}
