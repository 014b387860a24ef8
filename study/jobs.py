"""A job trains and scores one run, or surveys one dataset. Jobs are independent, and each resumes."""

import traceback
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pretrain
from study.experiments import Metric
from study.inputs import Inputs
from study.plan import Plan, failure_file, run_folder, survey_job
from study.values import Values, arguments
from visual_curricula.machine.disk import write_text
from visual_curricula.machine.messages import Stopped, UserError, explain, say
from visual_curricula.runfolder import runs
from visual_curricula.runfolder.identity import Stale


def survey_file(out: Path, plan: Plan, name: str) -> Path:
    """A dataset that is given later must not inherit the survey of its stand-in."""
    given = {"pca": "homeview"}.get(name, name) in plan.study.data
    return out / "data" / (name if given else f"{name}-built-in") / ("pca.json" if name == "pca" else "survey.json")


def survey_of(plan: Plan, job: str) -> str | None:
    return next((name for name in plan.surveys if survey_job(name) == job), None)


def evaluations(plan: Plan, job: str) -> list[tuple[Metric, bool]]:
    """A metric for each of the run's results, and whether it is of the untrained encoder.

    It has the values of all that result's metrics. Shape bias comes after the probe that it uses.
    """
    found: dict[tuple[str, bool], tuple[Metric, bool]] = {}
    for names, untrained in ((plan.runs[job].metrics, False), (plan.runs[job].untrained, True)):
        for metric in plan.metrics_named(names):
            first = found.get((metric.result, untrained), (metric,))[0]
            found[metric.result, untrained] = replace(first, values=first.values | metric.values), untrained
    return sorted(found.values(), key=lambda pair: not pair[0].is_accuracy)


def result_stems(plan: Plan, job: str) -> list[str]:
    stems = []
    for metric, untrained in evaluations(plan, job):
        stems.append(metric.file_stem(0 if untrained else None))
        if metric.is_accuracy and not untrained:
            stems += map(metric.file_stem, plan.runs[job].kept)
    return stems


def is_trained(out: Path, plan: Plan, job: str) -> bool:
    """Finished, and with the plan's settings. Otherwise pretrain.py trains it, or says what is wrong with it."""
    folder = run_folder(out, job)
    try:
        return runs.is_finished(folder) and not plan.runs[job].changed_in(runs.read_config(folder))
    except UserError:
        return False


def is_done(out: Path, plan: Plan, job: str) -> bool:
    """Whether all its files are there. `Inputs.is_checked` says whether they are still current."""
    if survey := survey_of(plan, job):
        return survey_file(out, plan, survey).is_file()
    files = [run_folder(out, job) / "eval" / f"{stem}.json" for stem in result_stems(plan, job)]
    return is_trained(out, plan, job) and all(file.is_file() for file in files)


def train(folder: Path, values: Values, afresh: bool) -> None:
    """Of a finished run, this checks the code and the data."""
    if not runs.is_finished(folder) and any(folder.glob("eval/*.json")):
        raise UserError(f"{folder} has scores but no backbone.pt: put that back, or delete the folder to train it anew")
    try:
        pretrain.start(arguments(pretrain.make_parser(), values | {"out": folder}))
    except Stale:
        if not afresh:
            raise
        pretrain.start(arguments(pretrain.make_parser(), values | {"out": folder, "afresh": True}))


def evaluate(folder: Path, metric: Metric, more: Values) -> None:
    script, values = import_module(metric.script), metric.values | more | {"runs": [folder], "name": metric.result}
    try:
        script.run(arguments(script.make_parser(), values))
    except Stale:  # the study names its results itself, so this one's weights, images or code have changed
        script.run(arguments(script.make_parser(), values | {"afresh": True}))


def work(out: Path, plan: Plan, job: str, machine: Values, afresh: bool) -> None:
    if survey := survey_of(plan, job):
        from study.survey import write_survey
        from visual_curricula.machine.hardware import use_device

        use_device(machine["device"])  # for the house's renderer
        write_survey(plan.study, survey, survey_file(out, plan, survey))
        return
    folder, machine = run_folder(out, job), machine | {"nproc": 1}
    train(folder, plan.runs[job].values | machine, afresh)
    faults = []  # a fault in one test's folder must not cost the run its other scores
    for metric, untrained in evaluations(plan, job):
        try:
            evaluate(folder, metric, machine | {"untrained": untrained})
        except (UserError, OSError) as error:
            faults.append(f"{metric.title}: {explain(error) or error}")
    if faults:
        raise UserError("; ".join(dict.fromkeys(faults)))


def attempt(inputs: Inputs, job: str, machine: Values, afresh: bool) -> str | None:
    """Do the job, and return why it failed if it did. The report shows that reason until the next attempt."""
    out, plan = inputs.out, inputs.plan
    if job not in plan.runs and not survey_of(plan, job):
        raise UserError(f"the study in {out} has no job {job}: --list prints them")
    failure_file(out, job).unlink(missing_ok=True)
    try:
        inputs.stamp(job)  # before the work, so that a change meanwhile is noticed next time
        work(out, plan, job, machine, afresh)
        if not is_done(out, plan, job):
            raise UserError("it ended without writing all its results")
        write_text(inputs.record(job), inputs.with_outputs(job))
        return None
    except (Stopped, Stale):
        raise
    except Exception as error:
        if (reason := explain(error)) is None:
            traceback.print_exc()
            reason = f"{type(error).__name__}: {error}"
    say(f"error: {reason}")
    write_text(failure_file(out, job), reason)
    return reason
