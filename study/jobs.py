"""A job trains and scores one run, or surveys one dataset. Jobs are independent, and each resumes."""

import traceback
from pathlib import Path

from study import grid
from study.inputs import Inputs
from study.plan import Plan, failure_file, run_folder, score_name, survey_job, unplanned
from visual_curricula.machine.disk import write_text
from visual_curricula.machine.messages import Stopped, UserError, explain, say
from visual_curricula.runfolder import runs
from visual_curricula.runfolder.identity import Stale


def survey_file(out: Path, plan: Plan, name: str) -> Path:
    """A dataset that is given later must not inherit the survey of its stand-in."""
    given = {"pca": "homeview"}.get(name, name) in plan.study.data
    return out / "data" / (name if given else f"{name}-built-in") / ("pca.json" if name == "pca" else "survey.json")


def _survey_of(plan: Plan, job: str) -> str | None:
    return next((name for name in plan.surveys if survey_job(name) == job), None)


def evaluations(plan: Plan, job: str) -> list[tuple[str, bool]]:
    """(task, untrained) for each of the run's evaluations. Shape bias comes after the probe that it uses."""
    run = plan.runs[job]
    found = [(task, False) for task in run.tasks] + [(task, True) for task in run.untrained]
    return sorted(found, key=lambda pair: pair[0] == grid.SHAPE)


def is_scored(out: Path, plan: Plan, job: str) -> bool:
    for task, untrained in evaluations(plan, job):
        epochs = [0] if untrained else [None] if task == grid.SHAPE else [None, *plan.runs[job].kept]
        files = (run_folder(out, job) / "eval" / f"{score_name(plan.study, task, epoch)}.json" for epoch in epochs)
        if not all(file.is_file() for file in files):
            return False
    return True


def is_trained(out: Path, plan: Plan, job: str) -> bool:
    """Finished, and with the plan's settings. Otherwise pretrain.py trains it, or says what is wrong with it."""
    folder = run_folder(out, job)
    try:
        return runs.is_finished(folder) and not unplanned(plan.runs[job], runs.settings_of(folder))
    except UserError:
        return False


def is_done(out: Path, plan: Plan, job: str) -> bool:
    """Whether all its files are there. `Inputs.is_checked` says whether they are still current."""
    if survey := _survey_of(plan, job):
        return survey_file(out, plan, survey).is_file()
    return is_trained(out, plan, job) and is_scored(out, plan, job)


def work(out: Path, plan: Plan, job: str, machine: list[str], afresh: bool) -> None:
    if survey := _survey_of(plan, job):
        from study.survey import write_survey

        write_survey(plan.study, survey, survey_file(out, plan, survey))
        return
    import linear_eval
    import pretrain
    import shape_bias

    folder = run_folder(out, job)
    if not runs.is_finished(folder) and any(folder.glob("eval/*.json")):
        raise UserError(f"{folder} has scores but no backbone.pt: put that back, or delete the folder to train it anew")
    args = pretrain.make_parser().parse_args([*plan.runs[job].flags, f"--out={folder}", *machine, "--nproc", "1"])
    try:
        pretrain.start(args)  # of a finished run, it checks the code and the data
    except Stale:
        if not afresh:
            raise
        args.afresh = True
        pretrain.start(args)
    faults = []  # a fault in one benchmark's folder must not cost the run its other scores
    for task, untrained in evaluations(plan, job):
        flags = [str(folder), *grid.task_flags(plan.study, task), *["--untrained"] * untrained, *machine]
        script = shape_bias if task == grid.SHAPE else linear_eval
        try:
            try:
                script.main([*flags, "--nproc", "1"])
            except Stale:  # the study names its results itself, so this one's weights, images or code have changed
                script.main([*flags, "--nproc", "1", "--afresh"])
        except (UserError, OSError) as error:
            faults.append(f"{grid.task_title(plan.study, task)}: {explain(error) or error}")
    if faults:
        raise UserError("; ".join(dict.fromkeys(faults)))


def attempt(inputs: Inputs, job: str, machine: list[str], afresh: bool) -> str | None:
    """Do the job, and return why it failed if it did. The report shows that reason until the next attempt."""
    out, plan = inputs.out, inputs.plan
    if job not in plan.runs and not _survey_of(plan, job):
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
    except (Exception, SystemExit) as error:
        if (reason := explain(error)) is None:
            traceback.print_exc()
            reason = f"{type(error).__name__}: {error}"
    say(f"error: {reason}")
    return record_failure(out, job, reason)


def record_failure(out: Path, job: str, reason: str) -> str:
    write_text(failure_file(out, job), reason)
    return reason
