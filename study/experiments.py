"""The terms of a study. An experiment is a training set, some conditions, and the metrics that compare them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import presets
from study.values import Values, read_values, settings_for
from visual_curricula.machine.messages import UserError
from visual_curricula.runfolder.settings import Config

OWN = "own"  # the part of the report for experiments that are not the papers'
UNTRAINED = "untrained"
FIVE_MODES = ("early", "late", "dev", "anti", "shuffled")  # in the order of the paper's tables
TRAINING_DATA = ("house", "saycam", "homeview")
LABELLED_DATA = ("imagenet", "toybox", "ssv2", "ucf101")
# These reach a model only through the setting of each step.
ORDERING = ("curriculum", "mode", "speeds", "speed", "lightings", "lighting", "age_order", "save_every")


@dataclass(frozen=True)
class Study:
    """What all the runs in one --out share."""

    preset: str
    data: dict[str, str] = field(default_factory=dict)  # the user's folders, by their flag; the house is the rest
    flags: list[str] = field(default_factory=list)  # each --flags as it was typed
    curve_points: int = 1
    hold_out: bool = True  # where one folder gives both the training and the test data
    kept_defaults: dict[str, Values] = field(default_factory=dict)  # by learner, from an earlier release

    @cached_property
    def flag_values(self) -> list[tuple[str, Values]]:
        """For each --flags: the learner or dataset that it is for, or "" for all, and its values."""
        found = []
        for text in self.flags:
            whom, _, rest = ("", "", text) if text.lstrip().startswith("-") else text.partition(":")
            if whom.strip() not in ("", *presets.PAPER, *TRAINING_DATA):
                raise UserError(
                    f"--flags takes '--FLAG ...', 'LEARNER: --FLAG ...' or 'DATASET: --FLAG ...', not {text!r}"
                )
            found.append((whom.strip(), read_values(rest)))
        return found

    def values(self, learner: str, data: str) -> Values:
        """Those that all runs of a learner on a dataset start from."""
        found: Values = {"learner": learner, "preset": self.preset}
        if data in self.data:
            found["data"] = self.data[data]
            if self.hold_out and self.data[data] in [self.data.get(name) for name in LABELLED_DATA]:
                found["hold_out"] = True
        found |= self.kept_defaults.get(learner, {})
        for whom, values in self.flag_values:
            if whom in ("", learner, data):
                found |= values
        return found

    def settings(self, learner: str, data: str) -> Config:
        try:
            return settings_for(self.values(learner, data))
        except UserError as error:
            raise UserError(f"--flags: {error}. Flags for one learner or dataset follow its name and a colon") from None


@dataclass(frozen=True)
class Choice:
    """What one call asks for. An empty list means all."""

    seeds: int
    parts: Sequence[str] = ()
    learners: Sequence[str] = ()
    curricula: Sequence[str] = ()


@dataclass(frozen=True)
class Metric:
    """One number of an evaluation's result, in percent. Several metrics may share a result."""

    title: str
    result: str  # the file's name in a run's eval/
    values: Values = field(default_factory=dict)  # for the script that writes it
    keys: Sequence[str] = ("top1",)  # lead to the number in that file
    script: str = "linear_eval"
    stands_in_for: str = ""  # the papers' data that the house replaces

    @property
    def is_accuracy(self) -> bool:
        """These are also measured on the encoders kept along a run, and training should raise them."""
        return self.script == "linear_eval"

    def file_stem(self, epoch: int | None = None) -> str:
        """For the final encoder, that kept after `epoch`, or with 0 the untrained one."""
        if epoch is None:
            return self.result
        return f"{self.result}-epoch-{epoch:04d}" if epoch else f"{self.result}-untrained"


@dataclass(frozen=True)
class Condition:
    role: str  # a mode, UNTRAINED, or what else sets it apart, such as a speed
    values: Values = field(default_factory=dict)  # beyond the experiment's
    runs: list[str] = field(default_factory=list)  # a name for each seed; the plan fills them in


@dataclass(frozen=True)
class Experiment:
    """Conditions that are compared with each other."""

    part: str  # of the report
    learner: str
    curriculum: str
    data: str  # of TRAINING_DATA
    conditions: dict[str, Condition]  # by label
    metrics: Sequence[str]  # by their names in the plan
    variant: str = ""  # names `values`, where they change the recipe
    values: Values = field(default_factory=dict)
    compared: Sequence[str] = ()  # the metrics to test by, where those are not `metrics`
    one_seed: bool = False

    @property
    def id(self) -> str:
        return "/".join([self.part, self.learner, self.curriculum, self.variant])

    @property
    def trained(self) -> list[str]:
        return [label for label, condition in self.conditions.items() if condition.role != UNTRAINED]

    def values_of(self, study: Study, label: str) -> Values:
        """For pretrain.py, but for the seed."""
        own = {"curriculum": self.curriculum} | self.values | self.conditions[label].values
        return study.values(self.learner, self.data) | own

    def pairs(self) -> list[tuple[str, str]]:
        """The comparisons wanted: dev against each other condition, and late against early."""
        pairs = [("dev", label) for label in self.trained if label != "dev"] + [("late", "early")]
        return [pair for pair in pairs if set(pair) <= self.conditions.keys()]
