"""Whether a job's code, data and files are still those that it last ended with.

This looks at sizes and times only, so it is quick. A job that fails the check is done again, and the scripts then
compare contents: they find that nothing is to do, score anew, or refuse.
"""

import os
from functools import cache
from pathlib import Path

import pretrain
import shape_bias
from study.experiments import TRAINING_DATA
from study.plan import FILE, Plan, run_folder
from study.values import path_flags
from visual_curricula.machine.digests import digest
from visual_curricula.runfolder.identity import source_digest


def files_stamp(root: Path) -> str:
    """Of a file, or of every file under a folder but hidden ones and those of studies and runs."""
    if not root.is_dir():
        return digest(root.exists() and (root.stat().st_size, root.stat().st_ctime_ns))
    stamps, visited = [], set()
    for folder, folders, files in os.walk(root, followlinks=True):
        is_output = FILE in files or "schedule.csv" in files
        if is_output or os.path.realpath(folder) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(folder))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = [f"{folder}/{name}" for name in sorted(files) if not name.startswith(".")]
        stats = map(os.stat, filter(os.path.exists, paths))
        stamps.append(digest((paths, [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats])))
    return digest(stamps)


class Inputs:
    """The code and the data as they are now. Each folder is looked at once."""

    def __init__(self, out: Path, plan: Plan) -> None:
        self.out, self.plan = out, plan
        self.source, self.files_stamp = source_digest(Path(pretrain.__file__).parent), cache(files_stamp)
        self.path_flags = path_flags(pretrain.make_parser()) | path_flags(shape_bias.make_parser())

    def stamp(self, job: str) -> str:
        """It also changes when more is asked of a result, such as its robustness."""
        given: list[dict] = [{"data": self.plan.study.data.get(name)} for name in TRAINING_DATA]
        asked: set[str] = set()
        if run := self.plan.runs.get(job):
            metrics = self.plan.metrics_named(run.metrics + run.untrained)
            given = [run.values, *(metric.values for metric in metrics)]
            asked = {f"{metric.result} {name}" for metric in metrics for name in metric.values}
        paths = {values[name] for values in given for name in self.path_flags if values.get(name)}
        return digest((self.source, sorted(asked), sorted({self.files_stamp(Path(path)) for path in paths})))

    def with_outputs(self, job: str) -> str:
        folder = run_folder(self.out, job)
        files = sorted([*folder.glob("backbone.pt"), *folder.glob("encoders/*.pt"), *folder.glob("eval/*.json")])
        return self.stamp(job) + digest([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])

    def record(self, job: str) -> Path:
        return self.out / "logs" / f"{job}.checked"

    def is_checked(self, job: str) -> bool:
        return self.record(job).exists() and self.record(job).read_text() == self.with_outputs(job)
