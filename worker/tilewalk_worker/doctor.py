"""The checks of `tilewalk doctor`: from the installation to a job whose answer is known."""

import os
import platform
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
from scipy.special import gammaln
from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_engine.backends.accelerator.trouble import DeviceTrouble
from tilewalk_engine.backends.cpu.target import host
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import MemoryChain
from tilewalk_engine.common.faults import Refusal, RunFailure
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.model.data import read_data
from tilewalk_engine.run.plan import make_plan
from tilewalk_engine.run.report import Report
from tilewalk_engine.run.run import Run
from tilewalk_engine.run.settings import SamplerSettings
from tilewalk_jobs.settings import Settings

from tilewalk_worker.accelerators import make_link
from tilewalk_worker.device_name import DeviceName

_MODEL = "param mu\nparam sigma in (0, inf)\ny ~ normal(mu, sigma)"
_POINTS, _WALKERS, _STEPS = 10_000, 100, 5_000
_MEAN_TOLERANCE, _SD_TOLERANCE = 0.05, 0.03


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool
    text: str


def examine(name: DeviceName, settings: Settings) -> Iterator[Finding]:
    """Stops at a failure that leaves nothing more to learn."""
    versions = [f"{package} {version(package)}" for package in ("tilewalk", "numpy", "llvmlite")]
    yield Finding("software", True, ", ".join([*versions, f"python {platform.python_version()}"]))
    yield Finding("host", True, f"{platform.platform()}, {host().processor}")
    yield _data_folder(settings)
    link, check = make_link(name, settings), "sdk"
    try:
        if link:
            labels = [str(DeviceName(name.kind, (n,))) for n in name.numbers] or [name.kind]
            for label, found in zip(labels, link.start(), strict=True):
                yield Finding(check, True, f"{label}: {', '.join(map(' '.join, found.items()))}")
            check = "attach"
            for label, found in zip(labels, link.ask_all("check"), strict=True):
                yield Finding(check, True, label)
                if "counter" in found:
                    yield _counter(label, found["counter"], found["counter_ok"])
        check = "job"
        yield from _reference_job(settings, link)
    except (DeviceTrouble, RunFailure, Refusal) as error:
        yield Finding(check, False, str(error))
    finally:
        if link:
            link.close()


def _data_folder(settings: Settings) -> Finding:
    try:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=settings.data_dir).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        return Finding("data folder", False, f"{reason}. Give another in --data-dir.")
    return Finding("data folder", True, "can be written")


def _counter(label: str, counts: list[float], passed: bool) -> Finding:
    text = f"{label} counted {', '.join(f'{count:g}' for count in counts)} in one call"
    if not passed:
        text += ", and not 1, 2, 3, 4. Jobs take one step a call, which is right but slow"
    return Finding("counter", passed, text)


def _exact(y: Array) -> dict[str, tuple[float, float]]:
    """Means and sds. Under flat priors the variance is inverse gamma, of shape n/2 - 1."""
    shape, scale = len(y) / 2 - 1, len(y) * y.var() / 2
    variance = scale / (shape - 1)
    sigma = np.sqrt(scale) * np.exp(gammaln(shape - 0.5) - gammaln(shape))
    return {
        "mu": (y.mean(), np.sqrt(variance / len(y))),
        "sigma": (sigma, np.sqrt(variance - sigma**2)),
    }


def _reference_job(settings: Settings, link: Link | None) -> Iterator[Finding]:
    y = np.random.default_rng(0).normal(0.3, 1.4, _POINTS)
    ensembles = len(link.numbers) if link else 1  # so that every device takes part
    sampler = SamplerSettings(
        walkers=_WALKERS,
        ensembles=ensembles,
        warmup=0,
        steps=_STEPS,
        moves="stretch",
        seed=42,
        init={"mu": 0.3, "sigma": 1.4},
        init_scale=0.01,
        fold=False,  # the device is to sum over every point
    )
    model = compile_model(_MODEL, read_data({"y": y}, settings), settings)
    plan = make_plan(model, sampler, settings)
    run = Run(model, plan, MemoryChain(), cache=settings.compile_cache, link=link)
    while not run.finished:
        run.advance(1.0)
    report = run.report()
    yield Finding("job", True, _described(report, ensembles))
    assert report.summary is not None
    for parameter, (mean, sd) in _exact(y).items():
        found = report.summary["parameters"][parameter]
        mean_off, sd_off = abs(found["mean"] - mean) / sd, abs(found["sd"] / sd - 1)
        text = (
            f"mean off by {mean_off:.3f} sd (at most {_MEAN_TOLERANCE}), "
            f"sd off by {sd_off:.1%} (at most {_SD_TOLERANCE:.0%})"
        )
        yield Finding(parameter, mean_off < _MEAN_TOLERANCE and sd_off < _SD_TOLERANCE, text)


def _described(report: Report, ensembles: int) -> str:
    timings, stats = report.timings, report.stats
    parts = [
        f"{_STEPS:,} steps of {ensembles * _WALKERS} walkers on {_POINTS:,} points",
        *(f"{phase} {timings[phase]:.2f} s" for phase in ("compile", "load", "sampling")),
        f"{_STEPS * ensembles * _WALKERS / timings['sampling']:,.0f} walker steps a second",
        f"acceptance {stats['acceptance']:.3f}",
    ]
    if stats["density_error"] is not None:
        parts.append(f"log density within {stats['density_error']:.1e} of the CPU's")
    if stats["cycles"] is not None:
        parts.append(f"{stats['cycles']:,} cycles")
    return ", ".join(parts)
