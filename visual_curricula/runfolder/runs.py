"""The run folder: its config, log and results. Nothing here needs torch; checkpoints.py has the weights."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from curricula import schedule_digest
from visual_curricula.machine.disk import read_json, write_json, write_text
from visual_curricula.runfolder.identity import Stale, Trace, changed_parts
from visual_curricula.machine.messages import UserError
from presets import Config, from_plain

FORMAT = 2
# Runs of format 1 were started with these defaults at the small presets, and keep them.
FORMAT_1_DEFAULTS = {"moco_m": 0.99}
COLLAPSED = 0.02  # a `feature_std` below this means that all images have about the same embedding


def read_config(run: Path) -> dict[str, Any]:
    if not (run / "config.json").is_file():
        raise UserError(
            f"{run} is not a run folder: it has no config.json" if run.exists() else f"there is no run {run}"
        )
    saved = read_json(run / "config.json")
    if not isinstance(saved, dict) or not isinstance(saved.get("format"), int):
        raise UserError(f"{run / 'config.json'} is not a run's config: it has no format number")
    if saved["format"] > FORMAT:
        raise UserError(f"{run} has format {saved['format']}, and this version reads up to {FORMAT}: upgrade")
    return saved


def settings_of(run: Path) -> Config:
    try:
        return from_plain(read_config(run))
    except (KeyError, TypeError) as error:
        raise UserError(f"{run / 'config.json'} is damaged: {error}") from None


def plain(cfg: Config) -> dict[str, Any]:
    return json.loads(json.dumps(asdict(cfg)))


def write_config(run: Path, cfg: Config, about: dict[str, Any]) -> None:
    write_json(run / "config.json", {"format": FORMAT, **plain(cfg), "schedule": schedule_digest(cfg), **about})


def defaults_kept(saved: dict[str, Any], run_format: int) -> dict[str, Any]:
    """The earlier defaults that a stored run goes on with, given its saved settings."""
    if run_format > 1 or saved["preset"] == "paper":
        return {}
    return {name: value for name, value in FORMAT_1_DEFAULTS.items() if saved.get(name) == value}


def is_finished(run: Path) -> bool:
    return (run / "backbone.pt").is_file()


def is_started(run: Path) -> bool:
    """Whether the folder holds training that new settings would lose. A dry run holds none."""
    return is_finished(run) or (run / "checkpoint.pt").is_file()


def is_dry(run: Path) -> bool:
    return bool(read_config(run).get("dry_run")) and not is_started(run)


def require_free_or_run(run: Path) -> None:
    """A run never writes into a folder that holds somebody's other files."""
    if run.exists() and not run.is_dir():
        raise UserError(f"--out {run} is a file: give a folder")
    if (run / "config.json").exists():
        read_config(run)
    elif run.exists() and any(not path.name.startswith(".") for path in run.iterdir()):
        raise UserError(f"{run} holds files but is not a run folder: give an empty or new folder as --out")


def require_same_settings(run: Path, cfg: Config, undecided: tuple[str, ...] = ()) -> None:
    """A setting that did not exist when the run began is left to `require_same_code`, which sees its effect."""
    saved, asked = plain(settings_of(run)), plain(cfg)
    changes = [
        f"{name} is {saved[name]} there and {asked[name]} here"
        for name in sorted(asked.keys() & read_config(run).keys())
        if saved[name] != asked[name] and not (name in undecided and asked[name] is None)
    ]
    if changes:
        raise Stale(f"{run} holds a run with other settings ({'; '.join(changes)}): give another --out")


def require_same_schedule(run: Path, cfg: Config) -> None:
    """An edit to a curriculum's code changes no setting. The digest is optional in format 1."""
    if read_config(run).get("schedule") not in (None, schedule_digest(cfg)):
        raise Stale(f"the {cfg.curriculum} curriculum has been edited since {run} was started: undo that")


def require_same_data(run: Path, fingerprint: dict[str, str]) -> None:
    saved = read_config(run)["data"]["fingerprint"]
    if changed := sorted(part for part in saved | fingerprint if saved.get(part) != fingerprint.get(part)):
        raise Stale(f"the data is not what {run} was started on (changed: {', '.join(changed)}): put it back")


def require_same_code(run: Path, trace: Trace) -> None:
    """Runs of format 1 have no trace, and cannot be checked."""
    code = read_config(run).get("code", {})
    if changed := changed_parts(code.get("trace", {}), trace):
        at_commit = f" at commit {code['commit']}" if code["commit"] else ""
        raise Stale(
            f"the code has changed since {run} was started{at_commit}: a small test of it differs in its "
            f"{' and '.join(changed)}. Undo the edit, or give another --out"
        )


def read_log(run: Path) -> list[dict[str, Any]]:
    """The finished epochs. A last line that a kill cut short is left out."""
    path = run / "log.jsonl"
    try:
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


def write_log(run: Path, log: list[dict[str, Any]]) -> None:
    write_text(run / "log.jsonl", "".join(json.dumps(line) + "\n" for line in log))


def append_log(run: Path, line: dict[str, Any]) -> None:
    with (run / "log.jsonl").open("a") as file:
        file.write(json.dumps(line) + "\n")


def is_collapsed(log: list[dict[str, Any]]) -> bool:
    return bool(log) and log[-1]["feature_std"] < COLLAPSED


def kept_encoder(run: Path, epoch: int) -> Path:
    return run / "encoders" / f"epoch-{epoch:04d}.pt"


def summary(run: Path) -> dict[str, Any]:
    """The result line of a finished run."""
    log = read_log(run)
    last = {name: log[-1][name] for name in ("step", "loss", "chance", "feature_std")} if log else {}
    return {"run": str(run), **last, "collapsed": is_collapsed(log)}
