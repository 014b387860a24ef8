"""Run folders that are made up, so that the right answers are known."""

import csv
import json

import pytest

from study import plan
from study.experiments import Study
from study.inputs import Inputs
from study.report.page import write_report
from visual_curricula.machine.disk import read_json

NASTY = '=1+1;@A1 <script>alert("x")</script> & \\input{/x} $5_%#|[a](b)\n\x07'


def usual_line(settings, epoch):
    seen = {"sharpness": 9, "saturation": 9, "spacing": 1, "edge_ratio": 0.1}
    seen |= {"lightings": {"default": 1}, "subsets": {"all": 1}}
    loss = 10 - epoch / 4 + settings["seed"] / 100
    return {"epoch": epoch, "step": epoch + 1, "loss": loss, "feature_std": 0.5, **seen}


def result_of(value, robustness=False):
    result = {"top1": value, "knn": value - 1, "shape_bias": value / 2}
    result |= {"retrieval": {k: value + int(k) for k in ("1", "5", "10")}}
    if robustness:
        falling = [value - 2 * strength for strength in range(1, 6)]
        result["robustness"] = {
            "mean": value - 7,
            "families": dict.fromkeys(("noise", "blur", "weather", "digital"), value - 7),
            "corruptions": {"fog": falling, "snow": [each - 2 for each in falling]},
            "factors": {name: {"strengths": list("abcde"), "top1": falling} for name in ("blur", "colour", "contrast")},
        }
    return result | {"task": {"fingerprint": "t"}, "protocol": {"name": "quick"}}


def write_run(folder, settings, schedule, line=usual_line):
    """Its trace follows its learning rate, as a real one does."""
    (folder / "eval").mkdir(parents=True)
    (folder / "backbone.pt").touch()
    trace = {"encoder": [1], "optimiser": [settings["lr"]], "losses": [1], "updates": [1], "views": [1]}
    about = {"format": 2, "code": {"trace": trace}, "schedule": schedule, "machine": {"precision": "float32"}}
    about["data"] = {"path": None, "fingerprint": {"frames": "f"}}
    (folder / "config.json").write_text(json.dumps(settings | about))
    (folder / "log.jsonl").write_text("".join(json.dumps(line(settings, e)) + "\n" for e in range(settings["epochs"])))


def fabricate(out, choice, score, study=None, line=usual_line):
    """`score` takes a run's settings, a result's name and the epoch. By default it is a study under Welch's test."""
    planned, _ = plan.make_plan(study or Study("smoke", paired=False), choice)
    plan.write_plan(out, planned)
    for name, run in planned.runs.items():
        folder = plan.run_folder(out, name)
        write_run(folder, run.settings, run.schedule, line)
        scored = [(each, epoch) for each in run.metrics for epoch in [None, *run.kept]]
        for metric, epoch in scored + [(each, 0) for each in run.untrained]:
            file = planned.metrics[metric].file_stem(epoch)
            value = score(run.settings, file, run.settings["epochs"] if epoch is None else epoch)
            (folder / "eval" / f"{file}.json").write_text(json.dumps(result_of(value, planned.study.robustness)))
    return out


@pytest.fixture(autouse=True)
def made_up_runs_count_as_checked(monkeypatch):
    monkeypatch.setattr(Inputs, "is_checked", lambda inputs, job: not plan.failure_file(inputs.out, job).exists())


def rows(out, name, **wanted):
    with (write_report(out).parent / "tables" / f"{name}.csv").open() as file:
        return [row for row in csv.DictReader(file) if all(row[key] == value for key, value in wanted.items())]


def change(path, **values):
    path.write_text(json.dumps(read_json(path) | values))
