"""All that a study can measure, by name, and which of it an experiment gets."""

from dataclasses import replace

import presets
from curricula import Setting, strengths_of
from study import papers
from study.experiments import OWN, Experiment, Metric, Study, safe_name
from visual_curricula.views.factors import pixel_factors

HOUSE_TESTS = {f"house:{name}": metric for name, metric in papers.HOUSE_SETS.items()}
HOUSE_TESTS["house:clips"] = HOUSE_TESTS["house:clips-category"]


def further_metrics(clean: Metric, robustness: bool) -> dict[str, Metric]:
    """The other numbers in the result of one linear probe, by the word that follows the test's name and a colon."""
    found = {
        "knn": replace(clean, title=f"{clean.title}, nearest neighbours", keys=["knn"]),
        "own-head": replace(clean, title=f"{clean.title}, own head", keys=["own_head"], optional=True),
    }
    if robustness:
        tested = replace(clean, values=clean.values | {"robustness": True})
        found["corrupted"] = replace(tested, title=f"{clean.title}, corrupted", keys=["robustness", "mean"])
        for factor in filter(strengths_of, pixel_factors(Setting)):
            keys = ["robustness", "factors", factor.name, "top1"]
            found[factor.name] = replace(tested, title=f"{clean.title}, under {factor.name}", keys=keys)
    return found


def stimulus_metrics(result: str, values: dict) -> dict[str, Metric]:
    triplets = Metric("Shape triplets", result, values, ["triplets"], "shape_bias")
    consistency = replace(triplets, title="Error consistency", keys=["error_consistency", "model"], scale=100)
    shape_bias = replace(triplets, title="Shape bias", keys=["shape_bias"], optional=True)
    return {"triplets": triplets, "error-consistency": consistency, "shape-bias": shape_bias}


def catalogue(study: Study) -> dict[str, Metric]:
    found = papers.metrics(study)
    for name, source in study.tests.items():
        found[f"test {name}"] = HOUSE_TESTS.get(source) or Metric(
            name, safe_name(f"test-{name}"), papers.folder_values(study, source)
        )
    for name, clean in list(found.items()):
        if clean.is_clean_accuracy:
            found |= {f"{name}:{word}": each for word, each in further_metrics(clean, study.robustness).items()}
    if "stimuli" in study.data:
        values = {name: study.data[name] for name in ("stimuli", "observers") if name in study.data}
        found |= stimulus_metrics(papers.SHAPE, values | ({"probe": "imagenet"} if "imagenet" in study.data else {}))
    return found


def names_for(study: Study, experiment: Experiment, known: dict[str, Metric]) -> list[str]:
    """An experiment of one's own starts with the tests. A paper's table starts with that paper's benchmarks."""
    is_video, tests = presets.is_video(experiment.learner), [f"test {name}" for name in study.tests]
    if experiment.part == OWN:
        names = list(papers.CLIP_METRICS if is_video else (*papers.IMAGE_METRICS, papers.SHAPE))
        if tests or experiment.data == "data":
            names = tests + [name for name in names if not known[name].stands_in_for]
        if "house:cues" in study.tests.values() and known[papers.SHAPE].stands_in_for:
            names.append(papers.SHAPE)
        words = ["knn", "own-head", "corrupted", *(factor.name for factor in pixel_factors(Setting))]
        if not presets.PAPER[experiment.learner].get("needs_labels"):
            words.remove("own-head")
    elif experiment.takes_tests:
        names, words = [*experiment.metrics, *tests], ["corrupted"]
    else:
        return list(experiment.metrics)

    if "stimuli" in study.data:
        if "imagenet" in study.data and "imagenet" not in names:
            names.append("imagenet")  # its probe classifies the stimuli
        names += ["triplets", "error-consistency"] if "observers" in study.data else ["triplets"]
        names.append("shape-bias")
    for name in list(names):
        of_clips = is_video or known[name].values.get("house") == "clips"
        further = [f"{name}:{word}" for word in words if f"{name}:{word}" in known]
        names += [each for each in further if not (of_clips and known[each].values.get("robustness"))]
    return names
