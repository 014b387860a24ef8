"""The report on experiments of one's own, and on runs that were started by hand."""

import json
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from conftest import settings as settings_of
from made_up import NASTY, change, fabricate, made_up_runs_count_as_checked, result_of, rows, usual_line, write_run  # noqa: F401

import curricula
from study import plan
from study.experiments import Choice, Condition, Study
from study.report import charts, figures
from study.report.own_sections import pair_text
from study.report.page import write_report
from visual_curricula.runfolder.settings import plain
from visual_curricula.views.factors import pixel_factor

STUDY = Study("smoke", tests={"pets": "/pets", "cars": "/cars"})
LEVELS = {"none": 50, "dev": 55, "anti": 51, "mixed": 55.1}
SPREADS = {"none": 0, "dev": 0.1, "anti": 3, "mixed": 0.15}


def score(settings, name, epoch):
    """A seed moves all conditions by 10 points, which only a paired test sees through."""
    role = "none" if settings["curriculum"] == "none" else settings["mode"]
    return 20 if epoch == 0 else LEVELS[role] + (settings["seed"] - 1) * (10 + SPREADS[role])


def own(modes=("dev", "anti", "mixed"), curriculum="colour", **vary):
    return Choice(3, [], ["simclr"], [curriculum], modes, vary)


def answer(out, **options):
    return write_report(out, **options).with_name("answer.txt").read_text()


def test_the_report_opens_with_who_won_what_is_equivalent_and_what_is_undecided(tmp_path):
    text = answer(fabricate(tmp_path, own(), score, STUDY))
    assert text.startswith("SimCLR on the built-in house under colour, scored on pets over 3 seeds.")
    assert "Mean scores (%): mixed 55.1; dev 55.0; anti 51.0; ordinary training 50.0; untrained 20.0." in text
    assert "Dev beat ordinary training by 5.0 points (95% interval 4.8 to 5.2)." in text  # 4.303 x 0.1 / sqrt(3)
    assert "Equivalent, within ±1 point: dev and mixed (-0.1)." in text
    assert re.search(r"Undecided: .*anti against ordinary training \(\+1\.0; about \d+ seeds would settle it\)", text)
    assert "order (dev against mixed) makes no difference that matters" in text
    assert "content (mixed against ordinary training) helps" in text
    page = (tmp_path / "report.html").read_text()
    assert page.index("Dev beat") < page.index("<svg") < page.index("<table") and "ImageNet" not in page
    assert "not the choice of test images" in page and "paired by seed" in (tmp_path / "methods.txt").read_text()


@pytest.mark.parametrize(
    ("learner", "control", "is_said"),
    [("simclr", "mixed", True), ("simclr", "shuffled", False), ("mae", "mixed", False)],
)
def test_the_answer_says_where_mixed_gives_a_learner_a_cue(tmp_path, learner, control, is_said):
    choice = replace(own(["dev", control]), learners=[learner])
    text = answer(fabricate(tmp_path, choice, lambda settings, *_: 50 + settings["seed"], STUDY))
    assert ("by the setting that they share" in text) == is_said


def test_a_condition_with_the_runs_of_another_is_ranked_once(tmp_path):
    text = answer(fabricate(tmp_path, own(["dev", "late"], "blur"), lambda settings, *_: 50 + settings["seed"], STUDY))
    assert "Mean scores (%): ordinary training 51.0; dev 51.0; untrained 51.0." in text
    assert "The runs of late are those of ordinary training." in text


def test_a_loser_is_named_second_with_a_positive_interval(tmp_path):
    fabricate(tmp_path, own(["dev"]), lambda *args: 100 - score(*args), STUDY)
    assert "Ordinary training beat dev by 5.0 points (95% interval 4.8 to 5.2)" in answer(tmp_path)


def test_a_study_that_began_with_welchs_test_keeps_it(tmp_path):
    text = answer(fabricate(tmp_path, own(), score, replace(STUDY, paired=False)))
    assert "5 comparisons are undecided" in text and text.count("would settle it") == 2
    assert "No condition was shown to win." in text and "Welch" in (tmp_path / "methods.txt").read_text()


def test_order_and_content_are_the_two_steps_from_ordinary_training_to_dev(tmp_path):
    (row,) = rows(fabricate(tmp_path, own(), score, STUDY), "order-and-content", Metric="cars")
    assert (row["Order"], row["Content"], row["Ordinary (%)"]) == ("equivalent (-0.10)", "better (+5.10)", "50.0")


def test_the_figure_of_order_or_content_has_the_primary_test_clear_and_corrupted(tmp_path):
    write_report(fabricate(tmp_path, own(), score, replace(STUDY, robustness=True)))
    texts = list(ElementTree.parse(tmp_path / "figures/order-or-content.svg").getroot().itertext())
    titles = [text for text in texts if text.startswith(("Order:", "Content:"))]
    assert titles == ["Order: pets", "Order: pets, corrupted", "Content: pets", "Content: pets, corrupted"]
    rows = [pair for pair in pairwise(texts) if pair[0].startswith("SimCLR")]
    order, content = (
        ("SimCLR, colour: dev − mixed", "-0.1, equivalent"),
        ("SimCLR, colour: mixed − ordinary", "+5.1, better"),
    )
    assert rows == [order, order, content, content]


def test_the_primary_score_can_be_a_factors_mean_over_its_strengths(tmp_path):
    fabricate(tmp_path, own(["dev"]), score, replace(STUDY, robustness=True))
    assert "on cars, under blur over 3 seeds. Mean scores (%): dev 49.0;" in answer(tmp_path, primary="cars:blur")
    texts = list(ElementTree.parse(tmp_path / "figures/robustness.svg").getroot().itertext())
    assert texts.count("Strength of colour") == texts.count("Severity, over all corruptions") == 2 and "e" in texts


def test_the_answer_says_where_ordinary_training_differs_in_more_than_the_diet(tmp_path):
    for folder, flags in (("usual", []), ("alike", ["--aug-blur 0"])):
        study = replace(STUDY, preset="paper", flags=["--epochs 8", *flags])
        text = answer(fabricate(tmp_path / folder, own(["dev"], "blur"), score, study))
        assert ("augment.blur_p is 0.0 in dev and 0.5 in ordinary training" in text) == (folder == "usual")
        assert "Dev beat ordinary training" in text


def test_a_varied_flag_is_an_intended_difference_and_others_still_are_not(tmp_path):
    def by_rate(settings, name, epoch):
        return score(settings, name, epoch) + settings["lr"] * (100 + settings["seed"])

    fabricate(tmp_path, own(["dev"], lr={"0.1": 0.1, "0.2": 0.2}), by_rate, STUDY)
    (row,) = rows(tmp_path, "comparisons-own", Metric="pets", Pair="dev, lr 0.2 - dev, lr 0.1")
    assert (row["Verdict"], float(row["Difference"]), row["Note"]) == ("better", pytest.approx(10.1), "")
    assert "more than was asked" not in answer(tmp_path)
    for config in tmp_path.glob("runs/*dev-lr_0.2*/config.json"):
        change(config, data={"fingerprint": {"frames": "other"}})
    (row,) = rows(tmp_path, "comparisons-own", Metric="pets", Pair="dev, lr 0.2 - dev, lr 0.1")
    assert row["Verdict"] == "not tested" and "they differ in data (frames)" in row["Note"]


def test_a_sweep_of_windows_is_drawn_against_their_onsets(tmp_path):
    windows = {"0.75 1": [0.75, 1], "0 0.25": [0, 0.25], "0.25 0.5": [0.25, 0.5]}
    fabricate(tmp_path, own(["early"], window=windows), lambda s, *_: 40 + 8 * (s["window"] or [1])[0], STUDY)
    write_report(tmp_path)
    lines = re.findall(
        rf'points="([^"]*)" fill="none" stroke="{charts.COLOURS[2]}"',
        (tmp_path / "figures/sweep-window.svg").read_text(),
    )
    (x0, y0), (x1, y1), (x2, y2) = (map(float, point.split(",")) for point in lines[0].split())
    assert (x1 - x0) / (x2 - x0) == pytest.approx(1 / 3, abs=0.01) == (y1 - y0) / (y2 - y0)


def test_a_pairs_label_names_once_what_both_conditions_share():
    assert pair_text(Condition("dev"), Condition("ordinary")) == "dev − ordinary"
    early, ordinary = (
        Condition("early", {}, {"data": "a, b", "window": "0 1"}),
        Condition("ordinary", {}, {"data": "a, b"}),
    )
    assert pair_text(early, ordinary) == "early, window 0 1 − ordinary (data a, b)"


def test_a_sweep_shows_a_condition_that_has_only_one_of_its_values(tmp_path):
    choice = own(["early"], lr={"0.1": 0.1, "0.2": 0.2}, window={"0 0.5": [0, 0.5], "0.5 1": [0.5, 1]})
    in_step = [{"lr": "0.1", "window": "0 0.5"}, {"lr": "0.2", "window": "0.5 1"}]
    write_report(fabricate(tmp_path, replace(choice, in_step=in_step), lambda s, *_: 40 + s["seed"], STUDY))
    panels, conditions, seeds = 2, 2, 3
    assert (tmp_path / "figures/sweep-window.svg").read_text().count("<circle") == panels * conditions * seeds


def test_a_users_new_factor_gets_its_curve_with_no_edit(tmp_path, monkeypatch):
    def darkness(views):
        return 1 - views.mean()

    @dataclass(frozen=True)
    class Setting(curricula.Setting):
        dim: float = pixel_factor(0, lambda frames, values: frames * (1 - values), measure=darkness)

    for module in (curricula, figures):
        monkeypatch.setattr(module, "Setting", Setting)
    monkeypatch.setitem(curricula.CURRICULA, "dawn", lambda epoch, cfg: Setting(dim=0.5 if epoch < 6 else 0))
    fabricate(tmp_path, own(["dev"], "dawn"), score, STUDY, lambda *args: usual_line(*args) | {"darkness": 3})
    write_report(tmp_path)
    seen = (tmp_path / "figures/seen.svg").read_text()
    assert "Darkness" in seen and "Sharpness" not in seen


def test_names_that_the_user_typed_stay_text_everywhere(tmp_path):
    study = replace(STUDY, tests={NASTY: "/pets"}, commands=[NASTY], robustness=True)
    fabricate(tmp_path, own(["dev"], "complexity", complexity_by={"edges": "edges", NASTY: NASTY}), score, study)
    assert "<script" not in write_report(tmp_path).read_text() and "\x07" not in answer(tmp_path)
    assert all(re.fullmatch(r"[\w.-]+", name) for name in plan.read_plan(tmp_path).runs)
    for path in tmp_path.glob("figures/*"):
        assert not any("script" in node.tag for node in ElementTree.parse(path).iter())
    assert not any(r"\input" in path.read_text() for path in tmp_path.glob("tables/*.tex"))
    assert not any(re.search(r'(^|[,;])"?[=@]', path.read_text(), re.M) for path in tmp_path.glob("tables/*.csv"))


def by_hand(folder, name, seeds=range(3), **flags):
    for seed in seeds:
        cfg = settings_of("simclr", "paper", epochs=8, seed=seed, **flags)
        write_run(run := folder / f"{name}-{seed}", plain(cfg), curricula.schedule_digest(cfg))
        (run / "eval/pets.json").write_text(json.dumps(result_of(score(plain(cfg), "", 1) + cfg.lr)))


def test_runs_started_by_hand_are_grouped_by_the_settings_in_which_they_differ(tmp_path):
    runs = tmp_path / "runs"
    by_hand(runs, "a", lr=1.0)
    by_hand(runs, "b", lr=1.0, curriculum="blur")
    by_hand(runs, "c", lr=2.0, curriculum="blur")
    by_hand(runs, "d", lr=2.0, curriculum="blur", seeds=[0])  # a copy must not count as another seed
    before = sorted(runs.iterdir())
    table = {row["Mode"]: (float(row["pets (%)"]), row["pets (%): seeds"]) for row in rows(runs, "table-own")}
    assert table == {"ordinary, lr 1": (51, "3"), "dev, lr 1": (56, "3"), "dev, lr 2": (57, "3")}
    text = answer(runs)
    assert "Dev (lr 1) beat ordinary training (lr 1) by 5.0" in text and "augment.blur_p" in text
    assert sorted(runs.iterdir()) == before  # so that runs/* still names only runs


def test_seeds_started_by_hand_are_not_averaged_across_an_edited_curriculum(tmp_path, monkeypatch):
    by_hand(tmp_path / "runs", "a", seeds=[0, 1], curriculum="colour")
    monkeypatch.setitem(curricula.CURRICULA, "colour", lambda epoch, cfg: curricula.Setting(colour=epoch / 8))
    assert "2 unchecked" in answer(tmp_path / "runs")
    by_hand(tmp_path / "runs", "a", seeds=[2], curriculum="colour")
    assert "not averaged: seeds differ in schedule" in answer(tmp_path / "runs")
