"""The answer in a few sentences, which follow from the verdicts, and a paragraph on the methods."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from study import stats
from study.comparisons import Comparison
from study.experiments import ORDINARY, OWN, UNTRAINED, Experiment, dataset_name
from study.report import wording
from study.report.wording import listed
from study.results import Results

SMOKE = "The smoke preset only checks the code. Its scores mean nothing."
EFFECTS = {
    "better": "helps",
    "worse": "hurts",
    "equivalent": "makes no difference that matters",
    "better and equivalent": "helps, but by less than the margin",
    "worse and equivalent": "hurts, but by less than the margin",
    "undecided": "is undecided",
}


def name(label: str) -> str:
    role, *varied = label.split(", ")
    role = "ordinary training" if role == ORDINARY else role
    return f"{role} ({', '.join(varied)})" if varied else role


def training_data(results: Results, experiment: Experiment) -> str:
    folder = results.plan.study.data.get(experiment.data)
    return dataset_name(folder) if folder else "the built-in house"


def seed_count(counts: Sequence[int]) -> str:
    low, high = min(counts), max(counts)
    return f"{low} to {high} seeds" if low < high else "1 seed" if low == 1 else f"{low} seeds"


def undecided_sentence(undecided: list[tuple[int | None, str, float]]) -> str:
    """From each pair's seeds needed, name and difference. Of many, only the nearest to a verdict are named."""

    def seeds(needed: int | None) -> str:
        return f"about {needed} seeds" if needed else f"over {stats.MOST_SEEDS:,} seeds"

    nearest = sorted(undecided, key=lambda each: each[0] or math.inf)
    texts = [f"{pair} ({difference:+z.1f}; {seeds(needed)} would settle it)" for needed, pair, difference in nearest]
    if len(texts) <= 3:
        return f"Undecided: {'; '.join(texts)}."
    return (
        f"{len(texts)} comparisons are undecided, and {seeds(nearest[-1][0])} would settle them all, as a rough guide. "
        f"The nearest to a verdict are {listed(texts[:2])}."
    )


def verdict_sentences(comparisons: Sequence[Comparison], margin: float) -> list[str]:
    wins: dict[str, list[str]] = {}
    equivalent, undecided, untested = [], [], dict[str, list[str]]()
    for one in comparisons:
        first, second = map(name, one.pair)
        if one.judgement is None:
            untested.setdefault(one.note.partition("; ")[0], []).append(f"{first} against {second}")
            continue
        difference, (low, high) = one.judgement.test.difference, one.judgement.test.interval()
        if one.verdict == "undecided":
            undecided.append((one.seeds_needed(margin), f"{first} against {second}", difference))
        elif "equivalent" in one.verdict:
            equivalent.append(f"{first} and {second} ({difference:+z.1f})")
        else:
            winner, loser, ends = (first, second, (low, high)) if difference > 0 else (second, first, (-high, -low))
            gain = f"{loser} by {abs(difference):.1f} points (95% interval {ends[0]:.1f} to {ends[1]:.1f})"
            wins.setdefault(winner, []).append(gain)
    if len(untested) == 1 and not (wins or equivalent or undecided):
        return [f"Nothing was tested, since {next(iter(untested))}."]
    most_first = sorted(wins.items(), key=lambda item: -len(item[1]))
    sentences = [f"{winner[0].upper()}{winner[1:]} beat {listed(gains)}." for winner, gains in most_first]
    if not wins and (equivalent or undecided):
        sentences.append(
            "No condition was shown to win by a difference that matters."
            if equivalent
            else "No condition was shown to win."
        )
    if equivalent:
        sentences.append(f"Equivalent, within {wording.margin_text(margin)}: {'; '.join(equivalent)}.")
    if undecided:
        sentences.append(undecided_sentence(undecided))
    return sentences + [f"Not tested, since {reason}: {'; '.join(pairs)}." for reason, pairs in untested.items()]


def order_and_content(experiment: Experiment, comparisons: Sequence[Comparison]) -> list[str]:
    verdicts = {one.pair: one.verdict for one in comparisons}
    control = "mixed" if "mixed" in experiment.conditions else "shuffled"
    parts = [
        f"the {what} ({name(pair[0])} against {name(pair[1])}) {EFFECTS[verdicts[pair]]}"
        for what, pair in (("order", ("dev", control)), ("content", (control, ORDINARY)))
        if verdicts.get(pair) in EFFECTS
    ]
    return [f"So {', and '.join(parts)}."] if parts else []


def mixed_as_a_cue(results: Results, experiment: Experiment) -> list[str]:
    is_contrastive = "moco_t" in results.planned(experiment).settings  # its loss has a temperature
    if not is_contrastive or all(each.role != "mixed" for each in experiment.conditions.values()):
        return []
    return [
        "Under mixed, a contrastive learner can match a sample's views by the setting that they share. "
        "That can pass for an effect of order, so check any such effect against shuffled."
    ]


def beyond_the_diet(results: Results, experiment: Experiment) -> list[str]:
    """Where compared conditions differ in a setting that nobody asked to differ."""
    found: dict[str, str] = {}
    for pair in experiment.pairs():
        for setting, values in results.side_effects(experiment, pair).items():
            sides = [f"{value} in {name(label)}" for value, label in zip(values, pair, strict=True)]
            found.setdefault(f"{setting} {values}", f"{setting} is {listed(sides)}")
    facts = list(found.values())
    if not facts:
        return []
    sentences = [f"The conditions differ in more than was asked: {'; '.join(facts)}."]
    if any(fact.startswith("augment.blur_p") for fact in facts):
        sentences.append(
            "A curriculum that blurs switches off the augmentation's random blur; "
            "--aug-blur 0 for all runs would make them alike."
        )
    return sentences


def about_experiment(results: Results, experiment: Experiment, found: Sequence[Comparison], margin: float) -> list[str]:
    """Its first line says what was compared."""
    diet = "with no curriculum" if experiment.curriculum == "none" else f"under {experiment.curriculum}"
    subject = f"{wording.learner(experiment)} on {training_data(results, experiment)} {diet}"
    if not (metric := results.primary(experiment)):
        return [f"{subject} lacks the primary score: run linear_eval.py on its runs first."]
    scores = results.scores(experiment, metric)
    means = {label: fmean(each.values) for label, each in scores.items() if each.values}
    trained = sorted((label for label in experiment.trained if label in means), key=lambda label: -means[label])
    if not trained:
        reasons = listed(list(dict.fromkeys(each.note for each in scores.values())))
        return [f"{subject} has no scores on {metric.title} yet: {reasons}."]
    seeds = seed_count([len(scores[label].values) for label in trained])
    repeats = experiment.repeats()
    ranked = [*trained, *(each for each in means if each not in trained)]
    ranking = [f"{name(label)} {means[label]:.1f}" for label in ranked if label not in repeats]
    comparisons = [one for one in found if one.experiment is experiment and one.metric == metric]
    sentences = [
        f"{subject}, scored on {metric.title} over {seeds}.",
        f"Mean scores (%): {'; '.join(ranking)}.",
        *verdict_sentences(comparisons, margin),
        *order_and_content(experiment, comparisons),
        *mixed_as_a_cue(results, experiment),
        *(f"The runs of {name(label)} are those of {name(first)}." for label, first in repeats.items()),
        *beyond_the_diet(results, experiment),
    ]
    compared = {label for one in comparisons for label in one.pair} | set(repeats)
    if alone := [name(label) for label in trained if label not in compared and len(trained) > 1]:
        sentences.append(f"Not compared with any other, for lack of a like condition: {listed(alone)}.")
    if metric.is_accuracy and means.get(UNTRAINED, -1) >= means[trained[0]]:
        sentences.append("No condition beat the untrained encoder, so the diet can have shown little.")
    by_note: dict[str, list[str]] = {}
    for label, each in scores.items():
        if each.note:
            by_note.setdefault(each.note, []).append(name(label))
    if notes := [f"{listed(names)} ({'each: ' if len(names) > 1 else ''}{note})" for note, names in by_note.items()]:
        sentences.append(f"Some runs need care: {'; '.join(notes)}.")
    return sentences


def about_the_papers(found: Sequence[Comparison], findings: Counter[str]) -> list[str]:
    counts = Counter(one.verdict for one in found)
    sentences = [
        f"The papers' experiments make {len(found):,} comparisons of the developmental order and its controls.",
        f"Verdicts: {listed([f'{count} {verdict}' for verdict, count in counts.most_common()])}.",
    ]
    if findings:
        outcomes = listed([f"{outcome} in {count}" for outcome, count in findings.most_common()])
        sentences.append(f"Set against the main paper's findings in {findings.total()} cases, this study {outcomes}.")
    return sentences


def answer(results: Results, found: Sequence[Comparison], findings: Counter[str], margin: float) -> list[list[str]]:
    """Paragraphs of sentences."""
    paragraphs = [about_experiment(results, each, found, margin) for each in results.experiments(OWN)]
    if of_papers := [one for one in found if one.experiment.part != OWN]:
        paragraphs.append(about_the_papers(of_papers, findings))
    return paragraphs


def recipe_sentence(results: Results, experiment: Experiment) -> str:
    """A setting that differs among the conditions is given with each of its values."""
    runs = [name for label in experiment.trained for name in experiment.conditions[label].runs]
    settings: list[dict[str, Any]] = [results.plan.runs[run].settings | results.runs[run].facts for run in runs]

    def given(setting: str) -> str:
        return " or ".join(dict.fromkeys(str(each[setting]) for each in settings if each[setting] is not None))

    steps = f"{given('steps_per_epoch')} steps" if given("steps_per_epoch") else "one pass"
    rate = "a cosine learning rate from" if any(each["cos"] for each in settings) else "a learning rate of"
    conditions = experiment.conditions.values()
    modes = list(dict.fromkeys(each.role for each in conditions if each.role not in (ORDINARY, UNTRAINED)))
    varied = list(dict.fromkeys(flag.replace("_", "-") for each in conditions for flag in each.varied))
    diets = [f"under the {experiment.curriculum} curriculum ({listed(modes)})"] if modes else []
    if any(each.role == ORDINARY for each in conditions):
        diets.append("with no curriculum")
    return (
        f"We trained the {wording.learner(experiment)} learner (encoder {given('arch')}, {given('image_size')} px) on "
        f"{training_data(results, experiment)} for {given('epochs')} epochs of {steps} at a batch size of "
        f"{given('batch_size')}, using {given('optimizer')} with {rate} {given('lr')}, {listed(diets)}"
        + (f", varying {listed(varied)}" if varied else "")
        + f", with {seed_count([len(experiment.conditions[label].runs) for label in experiment.trained])} a condition."
    )


def methods(results: Results, margin: float) -> str:
    own, study = results.experiments(OWN), results.plan.study
    sentences = [recipe_sentence(results, each) for each in own]
    if len(own) < len(results.plan.experiments):
        sentences.append(f"We ran the papers' experiments at the {study.preset} preset of visual-curricula.")
    scores = [score for run in results.runs.values() for score in run.scores.values() if score and "top1" in score]
    protocols = sorted({score["protocol"]["name"] for score in scores if "protocol" in score})
    tests = [
        each.title
        for each in results.plan.metrics_named(wording.metric_names(results.plan.experiments))
        if each.is_clean_accuracy
    ]
    if tests and protocols:
        sentences.append(
            f"Frozen encoders were scored by linear probes ({listed(protocols)} protocol) on {listed(tests)}."
        )
    if primaries := list(dict.fromkeys(metric.title for metric in map(results.primary, own) if metric)):
        sentences.append(f"The primary score was that on {listed(primaries)}; all others are exploratory.")
    sentences.append(
        f"Conditions were compared by {wording.test_name(study)}, with Holm's correction within each learner, "
        f"curriculum and score, at a level of {stats.ALPHA}. Two conditions count as equivalent where two one-sided "
        f"tests, corrected likewise, put their difference within {wording.margin_text(margin)}. {wording.INTERVALS}"
    )
    return " ".join(sentences)
