"""Stan's NUTS, through stanli, with each model in its fastest form."""

import hashlib
import io
import json
import re
import time
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from multiprocessing import TimeoutError, get_context
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from benchmarks.judging import ess_of_chains
from benchmarks.problems import Problem

PROGRAMS = {
    "diamonds": """
data { int N; int K; matrix[N, K] X; vector[N] Y; }
transformed data {
  matrix[N, K - 1] centred;
  for (k in 2:K) centred[, k - 1] = X[, k] - mean(X[, k]);
}
parameters { vector[K - 1] b; real Intercept; real<lower=0> sigma; }
model {
  b ~ std_normal(); Intercept ~ student_t(3, 8, 10); sigma ~ student_t(3, 0, 10);
  Y ~ normal_id_glm(centred, Intercept, b, sigma);
}""",
    "eight_schools": """
data { int J; vector[J] y; vector[J] sigma; }
parameters { real mu; real<lower=0> tau; vector[J] z; }
model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); z ~ std_normal(); y ~ normal(mu + tau * z, sigma); }
""",
    "garch": """
data { int T; vector[T] y; real sigma1; }
parameters {
  real mu; real<lower=0> alpha0; real<lower=0, upper=1> alpha1;
  real<lower=0, upper=1 - alpha1> beta1;
}
model {
  vector[T] variance;
  variance[1] = square(sigma1);
  for (t in 2:T) variance[t] = alpha0 + alpha1 * square(y[t - 1] - mu) + beta1 * variance[t - 1];
  y ~ normal(mu, sqrt(variance));
}""",
    "gaussian": """
data { int N; vector[N] y; }
parameters { real mu; real<lower=0> sigma; }
model { y ~ normal(mu, sigma); }""",
    "k2-24": """
data { int N; vector[N] t; vector[N] vel; vector[N] errvel; }
transformed data {
  matrix[N, 5] design;
  design[, 1] = -sin(2 * pi() * (t - 2072.79438) / 20.885258);
  design[, 2] = -sin(2 * pi() * (t - 2082.62516) / 42.363011);
  design[, 3] = rep_vector(1, N);
  design[, 4] = t - 2420;
  design[, 5] = square(t - 2420);
  vector[N] variance = square(errvel);
}
parameters { vector[5] b; real<lower=0, upper=8> jitter; }
model { vel ~ normal_id_glm(design, 0, b, sqrt(variance + square(jitter))); }""",
    "kidiq": """
data { int N; vector[N] kid_score; vector[N] mom_hs; vector[N] mom_iq; }
transformed data { matrix[N, 3] design = append_col(append_col(mom_hs, mom_iq), mom_hs .* mom_iq); }
parameters { real a; vector[3] b; real<lower=0> sigma; }
model { sigma ~ cauchy(0, 2.5); kid_score ~ normal_id_glm(design, a, b, sigma); }""",
    "logistic": """
data { int N; int K; matrix[N, K] X; array[N] int y; }
parameters { vector[K] beta; }
model { beta ~ normal(0, 5); y ~ bernoulli_logit_glm(X, 0, beta); }""",
}
METRICS = ("dense_e", "diag_e")
CHAINS, DEFAULT_ITERATIONS = 4, 1_000  # of warm-up, and then as many of sampling
LEAPFROGS = 4  # their column in a fit's `sampler_stats`
_PATIENCE = 2  # a metric that takes this many times longer than the other is not waited for
_STEADY_SECONDS = 5  # a longer run is not repeated

# Each run has a new process, so that nothing is cached. Forking spares it Python's imports.
_PROCESSES = get_context("forkserver")
_PROCESSES.set_forkserver_preload([f"benchmarks.{name}" for name in ("chart", "served", "stan")])


@dataclass(frozen=True)
class Settings:
    fast_math: bool = True
    warmup: int = DEFAULT_ITERATIONS
    samples: int = DEFAULT_ITERATIONS
    metrics: tuple[str, ...] = METRICS
    first_patience: float | None = None  # seconds, until one of them has ended
    most_patience: float = 3_600  # seconds, for the others


@dataclass(frozen=True)
class Fit:
    """Times are seconds on the clock, and add up to those from the source to the draws."""

    metric: str
    compiling: float
    warmup: float
    sampling: float
    gradients: int  # after warm-up
    ess: float

    @property
    def seconds(self) -> float:
        return self.compiling + self.warmup + self.sampling

    def seconds_to(self, ess: float) -> float:
        return self.compiling + self.warmup + self.sampling * ess / self.ess


def _program(problem: Problem) -> str:
    return problem.stan or PROGRAMS[problem.name]


def _data_text(problem: Problem) -> str:
    data = problem.stan_data or problem.data
    if not problem.stan:  # the sizes that `PROGRAMS` declare
        shapes = [np.shape(value) for value in data.values() if np.ndim(value)]
        data = {"N": shapes[0][0], "K": max(shapes, key=len)[-1]} | data
    return orjson.dumps(data, default=lambda array: array.tolist()).decode()


def compiled(problem: Problem) -> Any:
    import stanli

    return stanli.Model(stan_code=_program(problem), data=_data_text(problem), fast_math=True)


def _load_stan() -> None:
    import stanli

    stanli.Model(stan_code="parameters { real x; } model { x ~ std_normal(); }")


def _sample(
    program: str, data: str, settings: Settings, metric: str, seed: int
) -> tuple[dict[str, Any], Any]:
    """A `Fit`'s fields but the ESS, and the parameters' draws."""
    import stanli

    begun = time.perf_counter()
    model = stanli.Model(stan_code=program, data=data, fast_math=settings.fast_math, seed=seed)
    compiling = time.perf_counter() - begun
    lengths = {"chains": CHAINS, "warmup": settings.warmup, "samples": settings.samples}
    # stanli gives its chains' times only in print, and only with `refresh`.
    with redirect_stdout(io.StringIO()) as printed:
        fit = model.sample(seed=seed, metric=metric, refresh=10**9, **lengths)
    running = time.perf_counter() - begun - compiling
    warmup, sampling = (
        sum(map(float, re.findall(rf"([\d.]+) seconds \({phase}\)", printed.getvalue())))
        for phase in ("Warm-up", "Sampling")
    )
    share = warmup / (warmup + sampling)  # the chains overlap, so their times only divide the whole
    fields = {
        "metric": metric,
        "compiling": compiling,
        "warmup": running * share,
        "sampling": running * (1 - share),
        "gradients": int(fit.sampler_stats[..., LEAPFROGS].sum()),
    }
    return fields, fit.draws()[..., : len(model.constrained_names)]


def _fit(patience: float | None, *arguments: Any) -> Fit | None:
    with _PROCESSES.Pool(1) as process:
        process.apply(_load_stan)  # which must not use up the patience
        try:
            fields, draws = process.apply_async(_sample, arguments).get(patience)
        except TimeoutError:
            return None
    return Fit(**fields, ess=ess_of_chains(draws))


@dataclass
class Runner:
    """It repeats no run that it has made, or that it finds in `file`, where it keeps them."""

    seeds: int
    file: Path | None = None
    _made: dict[str, Any] = field(default_factory=dict)
    _notes: list[str] = field(default_factory=list)

    def fits(self, problem: Problem, settings: Settings, label: str = "") -> list[list[Fit]]:
        """For each metric that ends in good time, a run with each seed."""
        saved = json.loads(self.file.read_text()) if self.file and self.file.exists() else {}
        program, data = _program(problem), _data_text(problem)
        inputs = f"{version('stanli')} {self.seeds} {settings} {program} {data}"
        label = label or problem.name
        key = f"{label} {hashlib.sha256(inputs.encode()).hexdigest()[:16]}"
        if key in saved and key not in self._made:
            self._notes.append(f"{label}: Stan's figures are from an earlier run.")
        saved |= self._made
        if key not in saved:
            saved[key] = self._made[key] = self._run(program, data, settings)
            if self.file:
                self.file.write_text(json.dumps(saved, indent=1))
        self._notes += [f"{label}: {note}" for note in saved[key]["notes"]]
        return [[Fit(**fields) for fields in runs] for runs in saved[key]["fits"]]

    def _run(self, program: str, data: str, settings: Settings) -> dict[str, Any]:
        fits, notes, patience = [], [], settings.first_patience
        for metric in settings.metrics:
            runs: list[Fit] = []
            mode = f"`{metric}`" + " with `fast_math`" * settings.fast_math
            for seed in range(1, self.seeds + 1):
                if not (fit := _fit(patience, program, data, settings, metric, seed)):
                    notes.append(f"{mode} was stopped at {patience:.1f} s, with seed {seed}.")
                    break
                runs.append(fit)
                if seed == 1 < self.seeds and fit.seconds > _STEADY_SECONDS:
                    notes.append(f"{mode} ran with one seed.")
                    break
            if runs:
                patience = min(2 + _PATIENCE * runs[0].seconds, settings.most_patience)
                fits.append([asdict(fit) for fit in runs])
        return {"fits": fits, "notes": notes}

    def print_notes(self) -> None:
        """Those since the last call, to go under a table."""
        if self._notes:
            print("", *(f"- {note}" for note in dict.fromkeys(self._notes)), sep="\n", flush=True)
        self._notes.clear()
