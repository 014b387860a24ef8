"""Run folders of every released format must open in every later release. Never regenerate these archives.

Each holds 24 small frames with poses, an ESS run on them that was stopped within its second epoch, and the
same run finished and scored. The weights were rounded coarsely so that the archive is small.
"""

import json
import shutil

import pytest
from conftest import ROOT

import linear_eval
import pretrain
import runs
from messages import UserError


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_stopped_run_of_format_1_resumes_and_evaluates(stored, capsys):
    first_epoch = runs.read_log(stored / "stopped")
    pretrain.main([*(stored / "flags.txt").read_text().split(), "--out", "stopped"])
    assert "resuming from step 3" in capsys.readouterr().err
    log = runs.read_log(stored / "stopped")
    assert log[:1] == first_epoch and [line["step"] for line in log] == [2, 4, 6, 8, 10, 12, 14]
    assert log[1]["positives"] > 1  # so the queue's poses came back too
    linear_eval.main(["stopped", "--data", "frames"])
    assert json.loads(capsys.readouterr().out)["n_test"] == 8


def test_a_finished_run_of_format_1_keeps_its_result_and_scores_the_same_again(stored, capsys):
    before = json.loads((stored / "finished/eval/frames.json").read_text())
    for name in ("frames", "again"):
        linear_eval.main(["finished", "--data", "frames", "--name", name, "--precision", "float32"])
        result = json.loads(capsys.readouterr().out)
        assert (result["top1"], result["retrieval"]) == (before["top1"], before["retrieval"])


def test_a_run_of_a_later_format_asks_for_an_upgrade(stored):
    (stored / "finished/config.json").write_text(json.dumps({"format": runs.FORMAT + 1}))
    with pytest.raises(UserError, match="upgrade"):
        linear_eval.main(["finished"])
