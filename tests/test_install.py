"""The installed command works outside the checkout, and setup.sh from any folder."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from visual_curricula.__main__ import COMMANDS

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    return subprocess.run([*map(str, command)], capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A new environment that sees this one's packages, with a wheel of the project installed in it."""
    if not find_spec("pip"):  # setuptools comes with torch
        pytest.skip("this environment has no pip")
    if tuple(map(int, version("setuptools").split(".")[:2])) < (70, 1):
        pytest.skip("building a wheel with no network needs setuptools 70.1")
    scratch = tmp_path_factory.mktemp("install")
    source, environment = scratch / "source", scratch / "an environment"
    source.mkdir()
    for path in ROOT.iterdir():  # a copy, because a build leaves files beside its source
        if path.is_file():
            shutil.copy(path, source)
        elif (path / "__init__.py").exists():
            shutil.copytree(path, source / path.name)
    venv.create(environment, symlinks=True)
    (next(environment.glob("lib/*/site-packages")) / "outer.pth").write_text("\n".join(site.getsitepackages()))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check", "--no-cache-dir"]
    done = run(environment / "bin/python", "-m", "pip", "install", "--ignore-installed", *offline, source)
    assert done.returncode == 0, done.stderr
    return environment


@pytest.fixture
def command(installed, tmp_path):
    """Runs the command in a user's project, whose own modules have the names of ours and are on the path."""
    for name in ("data", "models", "messages", "pretrain", "study"):
        (tmp_path / f"{name}.py").write_text("raise RuntimeError('a module of the user was imported')")
    env = os.environ | {"PYTHONPATH": ".", "VISUAL_CURRICULA_CACHE": str(tmp_path / "cache"), "OMP_NUM_THREADS": "1"}
    return lambda *words: run(installed / "bin/visual-curricula", *words, cwd=tmp_path, env=env)


def test_every_module_is_installed_inside_one_private_folder(installed):
    packages = next(installed.glob("lib/*/site-packages"))
    assert {path.name.split("-")[0] for path in packages.iterdir()} == {"outer.pth", "visual_curricula"}
    source = installed.parent / "source"
    modules = [*source.glob("*.py"), *source.glob("house/*.py"), *source.glob("study/**/*.py")]
    private = packages / "visual_curricula/scripts"
    assert [path for path in modules if not (private / path.relative_to(source)).exists()] == []
    library = source.glob("visual_curricula/**/*.py")
    assert [path for path in library if not (packages / path.relative_to(source)).exists()] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_each_subcommand_shows_its_scripts_flags(command, name):
    done = command(name, "--help")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"usage: visual-curricula {name} ") and "--out" in done.stdout


def test_bad_input_exits_with_status_2_and_no_traceback(command):
    unknown, refused = command("train"), command("pretrain", "--poses", "poses.csv")
    assert unknown.returncode == refused.returncode == 2
    assert "no command train" in unknown.stderr and "linear-eval" in unknown.stderr
    assert refused.stderr.startswith("error: --poses")


def test_two_processes_pretrain_beside_a_users_own_data_py(command, tmp_path):
    (tmp_path / "walk").mkdir()
    for i, frame in enumerate(np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)):
        Image.fromarray(frame).save(tmp_path / "walk" / f"{i}.png")
    done = command("pretrain", "--data=walk", "--preset=smoke", "--epochs=2", "--nproc=2", "--device=cpu", "--out=run")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["step"] == 2
    assert (tmp_path / "run" / "backbone.pt").is_file()


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_setup_activates_the_clones_environment_from_any_folder_under_set_eu(tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    clone, tools = tmp_path / "my clone", tmp_path / "tools"
    venv.create(clone / ".venv", symlinks=True)
    (next(clone.glob(".venv/lib/*/site-packages")) / "outer.pth").write_text("\n".join(sys.path))
    shutil.copy(ROOT / "setup.sh", clone)
    tools.mkdir()
    for name in ("python", "python3"):  # without the packages, and unable to fetch any
        (tools / name).symlink_to(shutil.which("false"))
    script = "set -eu; source '../my clone/setup.sh'; source '../my clone/setup.sh'; command -v python; pwd -P"
    done = run(shutil.which(shell), "-c", script, cwd=tools, env={"PATH": f"{tools}:{os.defpath}"})
    assert done.stdout.splitlines() == [str(clone / ".venv/bin/python"), str(tools)], done.stderr
