"""Plan the study, train, evaluate and write the report. The same command resumes.

    bash run_all.sh                                   both papers on the house, at the demo preset
    bash run_all.sh --tables 2 3 --seeds 2            a part
    bash run_all.sh --preset paper --house DIR ...    the real data and recipes
    bash run_all.sh --report --out DIR                rebuild the report from what is there

docs/study.md has the details.
"""

import argparse
import shlex
import shutil
import signal
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median

import presets
from curricula import CURRICULA
from study import grid, jobs, plan, pool
from study.grid import DATASETS, Study
from study.inputs import Inputs
from study.plan import Choice
from visual_curricula import flags
from visual_curricula.flags import ranged
from visual_curricula.machine.disk import cache_root, locked
from visual_curricula.machine.messages import UserError, duration, exit_with, report, say, size_text
from visual_curricula.runfolder.identity import Stale, set_aside

SET_BY_THE_GRID = (
    "--learner",
    "--curriculum",
    "--mode",
    "--preset",
    "--seed",
    "--out",
    "--data",
    "--dry-run",
    "--afresh",
)
SET_BY_THE_STUDY = (*SET_BY_THE_GRID, "--speed", "--lighting", "--age-order", "--nproc", "--device", "--precision")
REPORT_SECONDS = 300  # between rebuilds of the report while the study runs


# fmt: off
def parse(argv: list[str]) -> argparse.Namespace:
    parser = flags.parser(__doc__)
    add = parser.add_argument_group("the study").add_argument
    add("--preset", choices=presets.PRESETS, default="demo", help="as in pretrain.py; default: demo")
    add("--out", type=flags.path, help="the study's folder; default: results/PRESET")
    add("--tables", nargs="+", choices=grid.PARTS, default=[], metavar="PART", help=f"of: {' '.join(grid.PARTS)}")
    add("--learners", nargs="+", choices=presets.PAPER, default=[], metavar="NAME",
        help=f"of: {' '.join(presets.PAPER)}")
    add("--curricula", nargs="+", choices=CURRICULA, default=[], metavar="NAME",
        help=f"of: {' '.join(CURRICULA)}. A pair with --learners that the papers lack gets a table of its own")
    add("--seeds", type=ranged(int, 1, 100), help="how many; default: 3, or 2 at the smoke preset")
    add("--flags", action="append", default=[], metavar="TEXT",
        help="more flags for pretrain.py: '--epochs 50' for all, or after the name of a learner or dataset "
             "for its runs: 'videomae: --arch vit-base', 'house: --pattern *.png'")
    add("--afresh", action="store_true",
        help="set aside the runs that other code, data or flags made, and train them again")
    add("--curve-points", type=ranged(int, 1, 100),
        help="encoders scored along each run of Tables 2 and 3; default: 4 (demo), 2 (smoke), 1 (paper)")

    add = parser.add_argument_group("data (the built-in house stands in for any that is not given)").add_argument
    for name, title in DATASETS.items():
        add(f"--{name}", type=flags.path, metavar="DIR", help="frames with poses" if name == "house" else title)

    add = parser.add_argument_group("the report").add_argument
    add("--margin", type=ranged(float, 0.001, 100), default=1.0, help="points within which scores are equivalent (1)")
    add("--embed-frames", action="store_true", help="show frames of your own data in the report")

    add = parser.add_argument_group("machine").add_argument
    add("--jobs", type=ranged(int, 1, 1024), help="runs side by side; default: one a GPU, or one a core")
    add("--device", choices=("cpu", "cuda"), help="default: cuda if there is a GPU")
    add("--precision", choices=("float32", "bfloat16"), help="default: bfloat16 where the hardware has it")

    add = parser.add_argument_group("instead of running the study").add_mutually_exclusive_group().add_argument
    add("--plan", action="store_true", help="print the runs, time and disk needed")
    add("--list", action="store_true", help="print the outstanding jobs as commands, one a line")
    add("--job", metavar="NAME", help="do one job of the study in --out; --list prints these commands")
    add("--report", action="store_true", help="rebuild the report from --out alone")
    return parser.parse_args(argv)
# fmt: on


def study_of(args: argparse.Namespace) -> Study:
    folders = {name: folder for name in DATASETS if (folder := getattr(args, name))}
    for name, folder in folders.items():
        if not folder.is_dir():
            raise UserError(f"--{name} {folder} is not a folder")
    if args.stimuli and not args.imagenet:
        raise UserError("--stimuli are classified by an ImageNet probe: add --imagenet")
    for word in (word for text in args.flags for word in grid.split_flags(text)[1]):
        if word.partition("=")[0] in SET_BY_THE_STUDY:
            raise UserError(f"the study sets {word} for each run: leave it out of --flags")
        if word.startswith("--steps-per-stage"):  # the runs with more --epochs would get no more steps
            raise UserError("in --flags, set the budget with --epochs and --steps-per-epoch")
    points = args.curve_points or {"demo": 4, "smoke": 2}.get(args.preset, 1)
    return Study(args.preset, {name: str(folder.resolve()) for name, folder in folders.items()}, args.flags, points)


def require_free_or_study(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UserError(f"--out {out} is a file: give a folder")
    others = {path.name for path in out.glob("[!.]*")}
    if others and plan.FILE not in others and not others >= {"runs", "logs"}:
        raise UserError(f"{out} holds files but no study: give an empty or new folder as --out")


def command(out: Path, job: str, machine: list[str]) -> str:
    words = ["env", f"PYTHONPATH={pool.ROOT}", sys.executable, "-P", "-m", "study", f"--out={out}", f"--job={job}"]
    line = shlex.join([*words, *machine])
    if len(line.splitlines()) > 1:
        raise UserError("--list prints a job a line, so the paths of --out and of this program cannot hold line breaks")
    return line


def plan_file(out: Path, args: argparse.Namespace) -> Path:
    """--plan only asks, so its runs must not join the study and be reported as missing."""
    return out / (".trial.json" if args.plan else plan.FILE)


def announce(
    out: Path, todo: list[str], args: argparse.Namespace
) -> tuple[pool.Worker, list[dict[str, str]], dict[str, float]]:
    """Say what the jobs will take. Returns the worker that measured it, the lanes, and each run's training time."""
    say("estimating the time and disk needed")  # for the published models on a CPU, this takes minutes
    scout = pool.Worker(plan_file(out, args), pool.lanes(0, args.jobs, args.preset)[0])
    scout.ask(todo=todo, kind=args.device, precision=args.precision)
    found = scout.answer()
    if found["error"]:
        raise UserError(f"while timing the runs: {found['error']}")
    lanes = pool.lanes(found["gpus"], args.jobs, args.preset)
    if seconds := found["seconds"]:
        where = f"{found['gpus']} GPU(s)" if found["gpus"] else "the CPU"
        how = "a few steps of each model, timed just now without data loading" if found["timed"] else "finished runs"
        total = max(sum(seconds.values()) / len(lanes), *seconds.values())
        say(f"time: about {duration(total)} to train {len(seconds):,} runs, {len(lanes)} at a time on {where}")
        say(f"  going by {how}. Rendering, decoding and evaluation come on top; later estimates include them")
        if args.imagenet and args.preset == "paper":
            say("  each run's ImageNet probe is, by operation count, nearly as much work as its pretraining")
        free = shutil.disk_usage(out).free
        say(f"disk: about {size_text(found['disk'])} in {out}, which has {size_text(free)} free")
        say(f"  and up to {size_text(found['cache'])} of training frames in {cache_root()}")
        if found["disk"] > free and not args.plan:
            raise UserError(f"{out} cannot hold the runs: free space, choose fewer --tables, or give another --out")
    return scout, lanes, seconds


def write_report(out: Path, args: argparse.Namespace) -> Path:
    from study.report import write

    return write(out, args.margin, args.embed_frames)


def carry_out(out: Path, todo: list[str], args: argparse.Namespace, machine: list[str]) -> dict[str, str]:
    """Returns the jobs that failed, with the reasons."""
    scout, lanes, training = announce(out, todo, args)
    say(f"each job's messages go to {out / 'logs'}")
    failed, beyond = {}, []  # seconds that each job took beyond its estimated training
    reported = time.monotonic()
    with closing(pool.run(out, todo, pool.staff(out, scout, lanes[: len(todo)]), machine, args.afresh)) as ending:
        for done, (job, error, seconds) in enumerate(ending, 1):
            expected = training.pop(job, 0.0)
            if error:
                failed[job] = error
            else:
                beyond.append(seconds - expected)
            usual = median(beyond[-9:] or [0.0])  # recent jobs are the most like those to come
            left = max(sum(training.values()) + usual * (len(todo) - done), 0) / len(lanes)
            outcome = f"FAILED: {error}" if error else duration(seconds)
            known = len(lanes) < len(beyond) / 2 and done < len(todo)  # the first jobs also render and decode
            say(f"[{done}/{len(todo)}] {job}: {outcome}" + f"; about {duration(left)} left" * known)
            if time.monotonic() - reported > REPORT_SECONDS:
                write_report(out, args)
                reported = time.monotonic()
    return failed


def prepare(out: Path, study: Study, args: argparse.Namespace) -> list[str]:
    """Add this call's choice to the plan. Returns the jobs of this call that are not done."""
    before = plan.load(out) if (out / plan.FILE).exists() else None
    if before:
        study = replace(study, kept_defaults=before.study.kept_defaults, hold_out=before.study.hold_out)
    if before and before.study != study:
        if any((out / name).exists() for name in ("runs", "data")):
            try:
                plan.require_same_study(out, before.study, study)
            except Stale:
                if not args.afresh or args.plan:
                    raise
                set_aside(*out.glob("[!.]*"))
                before, study = None, study_of(args)
        else:  # nothing has come of the earlier flags
            before = None
    seeds = args.seeds or (2 if args.preset == "smoke" else 3)
    planned, order = plan.make(study, Choice(seeds, args.tables, args.learners, args.curricula), before)
    if before and not args.afresh:
        plan.require_same_schedules(out, before, planned)
    plan.save(out, planned, plan_file(out, args).name)
    inputs = Inputs(out, planned)
    done = [job for job in order if jobs.is_done(out, planned, job)]
    unchecked = [job for job in done if not inputs.is_checked(job)]
    todo = unchecked + [job for job in order if job not in done]
    count = sum(job in planned.runs for job in order)
    say(f"preset {study.preset}: {count:,} runs and {len(order) - count} surveys of the data; {len(todo):,} jobs to do")
    if unchecked:
        say(f"{len(unchecked):,} finished jobs are checked first, since their code, data or files have changed")
    return todo


def main(argv: list[str]) -> int:
    args = parse(argv)
    out = (args.out or Path("results") / args.preset).resolve()
    machine = [f"--{name}={value}" for name in ("device", "precision") if (value := getattr(args, name))]
    if args.report:
        report({"report": str(write_report(out, args))})
        return 0
    if args.job:
        return int(jobs.attempt(Inputs(out, plan.load(out)), args.job, machine, args.afresh) is not None)

    study = study_of(args)
    require_free_or_study(out)
    with locked(out / ".lock", f"another process is running the study in {out}"):
        todo = prepare(out, study, args)
        if args.list:
            sys.stdout.writelines(
                [command(out, job, [*machine, "--afresh"] if args.afresh else machine) + "\n" for job in todo]
            )
        if args.plan and todo:
            announce(out, todo, args)[0].close()
        if args.list or args.plan:
            return 0
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as from Slurm, at its time limit
        try:
            failed = carry_out(out, todo, args, machine) if todo else {}
        finally:
            signal.signal(signal.SIGTERM, previous)
            page = write_report(out, args)
    report({"report": str(page), "jobs": len(todo), "failed": sorted(failed)})
    for job, reason in failed.items():
        say(f"failed: {job}: {reason} (see {plan.log_file(out, job)})")
    return int(bool(failed))


if __name__ == "__main__":
    sys.argv[0] = "run_all.sh"  # the name that --help shows
    exit_with(main)
