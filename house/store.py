"""Rendering into a folder. Each part appears only once it is complete, and a killed job loses a few seconds."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from visual_curricula.machine.disk import locked, replacing, require_space, write_text
from visual_curricula.machine.messages import Progress, say
from visual_curricula.machine.threads import in_order

MAIN_PART = ""  # the part that is the folder itself
SAVE_SECONDS = 2.0
Files = dict[tuple[str, str], bytes]  # (part, path within the part) -> content
Job = Callable[[int], Files]


def image_bytes(size: int) -> int:
    """About the most disk that one picture takes."""
    return 2 * size * size + 4096


@contextmanager
def one_thread_each() -> Iterator[int]:
    """Turn torch's threads into as many workers of one thread each, and give their number.

    Jobs side by side do not wait for each other on a busy machine, as the threads of one operation do, and
    their pixels do not depend on the number of cores.
    """
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield min(threads, 8)  # more would only wait for the interpreter's lock
    finally:
        torch.set_num_threads(threads)


def jobs_done(draft: Path) -> int:
    marker = draft / ".done"
    return int(marker.read_text()) if marker.exists() else 0


def publish(draft: Path, target: Path) -> None:
    (draft / ".done").unlink()
    if target.suffix == ".csv":  # written in pieces, one a job
        with replacing(target) as file:
            file.writelines(piece.read_bytes() for piece in sorted(draft.iterdir()))
        shutil.rmtree(draft)
    else:
        target.parent.mkdir(exist_ok=True)
        draft.rename(target)


def fill(folder: Path, parts: dict[str, int], sizes: Sequence[int], prepare: Callable[[list[str]], Job]) -> Path:
    """Render those of `parts` that `folder` lacks.

    `parts` maps each one's path within the folder to the bytes that a frame of it takes, with MAIN_PART first.
    `sizes` counts the frames of each job. `prepare` is given the missing parts, and returns the function
    that makes a job's files for all of them.
    """
    if all((folder / part).exists() for part in parts):
        return folder
    with locked(folder.with_name(f".{folder.name}.lock")):
        missing = [part for part in parts if not (folder / part).exists()]
        if not missing:  # another process made them meanwhile
            return folder
        drafts = {part: folder.with_name(f".{folder.name}.{part.replace('/', '.')}.draft") for part in missing}
        done = {part: jobs_done(draft) for part, draft in drafts.items()}
        first, total = min(done.values()), sum(sizes)
        needed = sum(parts[part] * sum(sizes[done[part] :]) for part in missing)
        require_space(folder.parent, needed, f"rendering {folder.name}")
        extras = ", ".join(dict.fromkeys(part.split("/")[0] for part in missing if part != MAIN_PART))
        what = f"{folder.name} ({extras})" if extras else folder.name
        say(f"rendering {what}: {total - sum(sizes[:first]):,} frames")
        progress, saved = Progress(folder.name, total, sum(sizes[:first])), time.monotonic()

        with one_thread_each() as workers:
            for job, files in enumerate(in_order(prepare(missing), range(first, len(sizes)), workers), first):
                for (part, name), content in files.items():
                    if job >= done[part]:
                        path = drafts[part] / name
                        path.parent.mkdir(parents=True, exist_ok=True)
                        path.write_bytes(content)
                progress.advance(sizes[job])
                if time.monotonic() - saved >= SAVE_SECONDS or job == len(sizes) - 1:
                    for part, draft in drafts.items():
                        write_text(draft / ".done", str(max(job + 1, done[part])))
                    saved = time.monotonic()
        for part, draft in drafts.items():
            publish(draft, folder / part)
    return folder
