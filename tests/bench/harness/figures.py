"""Samples, their medians and spread, and the verdict on a target."""

import math
import statistics
from dataclasses import dataclass, field


@dataclass
class Sample:
    """One run: its value, the CPU seconds of all processes involved, and anything worth showing."""

    value: float
    cpu: float | None = None
    details: dict = field(default_factory=dict)


class Medians(dict):
    """Medians by contender. One that did not run is NaN, which makes its targets "not run"."""

    def __init__(self, values=(), cpu=None):
        super().__init__(values)
        self.cpu = cpu

    def __missing__(self, name):
        return math.nan


def best(values, lowest=False):
    """The best of the values that were measured, or NaN."""
    measured = [value for value in values if not math.isnan(value)]
    return (min if lowest else max)(measured, default=math.nan)


def summarise(samples):
    """The JSON form of one contender's runs, with the details of the middle one."""
    ordered = sorted(samples, key=lambda sample: sample.value)
    cpu = [sample.cpu for sample in samples if sample.cpu is not None]
    return {
        "median": statistics.median(sample.value for sample in samples),
        "low": ordered[0].value,
        "high": ordered[-1].value,
        "cpu_seconds": statistics.median(cpu) if cpu else None,
        "samples": [sample.value for sample in samples],
        "details": ordered[len(ordered) // 2].details,
    }


def judge(text, value, at_least, at_most):
    """The JSON form of a target. With neither bound it is a figure for information."""
    if math.isnan(value):
        verdict = "not run"
    elif at_least is None and at_most is None:
        verdict = ""
    elif (at_least is None or value >= at_least) and (at_most is None or value <= at_most):
        verdict = "met"
    else:
        verdict = "missed"
    return {
        "text": text,
        "value": None if math.isnan(value) else value,
        "at_least": at_least,
        "at_most": at_most,
        "verdict": verdict,
    }
