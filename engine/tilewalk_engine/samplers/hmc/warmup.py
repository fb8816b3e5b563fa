"""The gradient sampler's warm-up.

The step and the duration adapt after every few steps. The coordinates and the metric are fitted at
steps further and further apart, to the later half of the states so far. Once the walkers have
settled, a few more windows steady the step.
"""

from collections.abc import Callable, Sequence
from operator import add

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble, Walk
from tilewalk_engine.backends.sequences import Stage
from tilewalk_engine.backends.state_rows import DENSITY, LOG_LIKELIHOOD, POSITION
from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers import tempering
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.fit import refit
from tilewalk_engine.samplers.flatness import free_coordinates
from tilewalk_engine.samplers.hmc import fisher
from tilewalk_engine.samplers.hmc.program import ModelStages
from tilewalk_engine.samplers.hmc.state import HmcState, Measurements
from tilewalk_engine.samplers.hmc.tuning import RungTuning
from tilewalk_engine.samplers.metric import Diagonal
from tilewalk_engine.samplers.moves.fitted import Fitted
from tilewalk_engine.samplers.noncentring import PseudoLikelihood
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.samplers.sampler import Mixing, Options, Window


def _joined(states: Sequence[Array]) -> Array:
    return np.concatenate(states, axis=-1)


def sample_records(numbers: int, walkers: int) -> int:
    """How many states are kept for a fit, if each walker's holds so many numbers."""
    return max(2, min(policy.SAMPLE_DRAWS, policy.SAMPLE_NUMBERS // numbers) // walkers)


class Warmup:
    def __init__(
        self,
        posterior: Posterior,
        options: Options,
        stages: ModelStages,
        on_device: Callable[[HmcState, Array, int, Array], Array | None],
    ) -> None:
        """`on_device` gives the gradients at some columns, on a ladder's rung, if it can."""
        self._on_device = on_device
        self._posterior, self._options, self._stages = posterior, options, stages
        self._dimensions = posterior.model.dimensions

    def begin(self, ensembles: Sequence[Ensemble], modes: list[Ellipsoid]) -> HmcState:
        dimensions, scales = self._dimensions, modes[0].metric.conditional_sds
        step, flat = policy.FIRST_STEP / dimensions**0.25, PseudoLikelihood.flat(dimensions)
        for ensemble in ensembles:  # one tuning serves them all
            ensemble.inverse_temperatures = ensembles[0].inverse_temperatures
        can_jump = dimensions <= policy.DENSE_METRIC
        state = HmcState(
            [
                RungTuning(flat, Diagonal(scales), scales**2, step, policy.FIRST_DURATION)
                for _ in range(ensembles[0].rungs)
            ],
            modes if len(modes) > 1 or can_jump else [],
            self._options.target_accept or policy.TARGET_ACCEPT,
            np.full((len(ensembles), self._options.walkers), np.nan),
            None,
            Mixing(1, far_from_gaussian=False, independent_walkers=True),
            jump=Fitted.first(modes, self._options) if can_jump and len(modes) > 1 else None,
            sample=[_joined([ensemble.state for ensemble in ensembles])],
            end=self._options.warmup,
        )
        self._fit(state, ensembles, 0)
        self._open_window(state, 0)
        return state

    def take(self, state: HmcState, measured: list[Measurements], walks: list[Walk]) -> None:
        state.measured = [*map(add, state.measured, measured)] if state.measured else measured
        state.fit_gradients = 0
        state.sample += list(_joined([walk.trace for walk in walks]))

    def adapt(self, state: HmcState, ensembles: Sequence[Ensemble], fixed: list[float]) -> None:
        """`fixed` is each rung's cost of a step besides its leaps, in leaps."""
        assert state.window is not None
        steps, cold = state.window.end, state.measured[0]
        for tuning, measured, leaps in zip(state.rungs, state.measured, fixed, strict=True):
            count = measured.steps * len(measured.chances)
            inside = 1 - measured.walls.sum() / count
            tuning.adapt_duration(measured.jumps / count, measured.growths / count, inside, leaps)
            # Only a shorter trajectory avoids a wall, so walls bear on the step of a single leap.
            fair = inside if inside and tuning.mean_leaps > 1 else 1
            tuning.adapt_step(measured.chances.sum() / (count * fair), state.target_accept)
        share = cold.divergences.mean() / cold.steps
        state.divergent_share += (share - state.divergent_share) / state.rungs[0].adaptations
        if steps <= policy.RESCUING_STEPS:
            self._rescue(state, ensembles, steps)
        if steps >= state.next_fit and (state.end is None or steps <= self._last_fit(state.end)):
            self._fit(state, ensembles, steps)
            if state.end is None and self._is_over(state, ensembles, steps):
                state.end = steps + policy.STEADYING_STEPS
        state.measured = []
        self._open_window(state, steps)

    @staticmethod
    def _last_fit(end: int) -> int:
        return end - min(policy.STEADYING_STEPS, end // 2)

    def _open_window(self, state: HmcState, steps: int) -> None:
        end = steps + max(policy.HMC_WINDOW, steps // 16)
        end = end if state.end is None else min(end, state.end)
        if end == steps:
            tau = min(state.rungs[0].tau, max(1, steps / policy.WARMUP_TAUS))  # as far as is known
            state.mixing = Mixing(tau, state.mixing.settled, False, independent_walkers=True)
            if self._dimensions <= policy.ENSEMBLE_DIMENSIONS:  # an arm is what this fit misses
                points = np.array([each[0, POSITION].T for each in state.sample])
                state.modes = refit(state.modes, points)[0]
            state.window, state.sample, state.energies = None, [], state.energies * np.nan
            return
        rungs, rows, walkers = state.sample[0].shape
        records = sample_records(rungs * rows, walkers)
        state.sample = state.sample[-records:]
        state.window = Window(steps, end, max(1, steps // (2 * records)))

    def _rescue(self, state: HmcState, ensembles: Sequence[Ensemble], steps: int) -> None:
        """A walker that began where no step of the others' size works takes another's place."""
        states = _joined([ensemble.state for ensemble in ensembles])
        generator = streams.generator(self._options.seed, streams.Purpose.RESCUE, steps)
        for rung, measured in zip(states, state.measured, strict=True):
            stuck = measured.chances < policy.STUCK_CHANCE * np.median(measured.chances)
            rung[:, stuck] = rung[:, generator.choice(np.flatnonzero(~stuck), stuck.sum())]
        for ensemble, own in zip(ensembles, np.split(states, len(ensembles), -1), strict=True):
            ensemble.state = own.copy()

    def _is_over(self, state: HmcState, ensembles: Sequence[Ensemble], steps: int) -> bool:
        tempered, walkers = ensembles[0].rungs > 1, state.energies.size
        least = max(policy.LEAST_HMC_WARMUP, min(policy.LEAST_WARMUP_DRAWS // walkers, 256))
        if steps < (max(least, policy.LEAST_TEMPERED_WARMUP) if tempered else least):
            return False
        densities = np.array([each[0, DENSITY].sum(axis=0) for each in state.sample])
        early, late = (half.mean(axis=0) for half in np.array_split(densities, 2))
        noise = (late - early).std() / np.sqrt(walkers)
        drifts = abs((late - early).mean()) > policy.DRIFT_SDS * densities.std() + 3 * noise
        settled = not drifts and steps >= policy.WARMUP_TAUS * state.rungs[0].tau
        state.mixing = Mixing(state.rungs[0].tau, bool(settled), False, independent_walkers=True)
        chosen = self._options.target_accept is None and state.target_accept < policy.MOST_ACCEPT
        if chosen and state.divergent_share > policy.DIVERGENT_SHARE:
            state.target_accept = 1 - (1 - state.target_accept) / 3
            return False
        return (
            bool(settled)
            or steps >= policy.MOST_HMC_WARMUP
            or bool(free_coordinates(self._posterior.model, ensembles))
        )

    def _fit(self, state: HmcState, ensembles: Sequence[Ensemble], steps: int) -> None:
        kept = state.sample[-max(1, min(len(state.sample), steps // 2)) :]
        sample, ladder = np.stack(kept, axis=-1), ensembles[0].inverse_temperatures
        generator = streams.generator(self._options.seed, streams.Purpose.METRIC, steps)
        for rung, states in enumerate(sample):
            # Walker by walker, so that the two halves of the rows are independent.
            points = states[POSITION].reshape(self._dimensions, -1)
            self._fit_rung(state, ladder, rung, points, generator, steps >= policy.LOW_RANK_STEP)
        if len(ladder) > 2 and steps:
            ladder = tempering.respaced(
                ladder, np.array([each[:, LOG_LIKELIHOOD] for each in kept])
            )
            for ensemble in ensembles:
                ensemble.inverse_temperatures = ladder
        state.next_fit = max(steps + policy.HMC_WINDOW, int(steps * policy.FIT_SPACING))

    def _fit_rung(
        self,
        state: HmcState,
        ladder: Array,
        rung: int,
        points: Array,
        generator: np.random.Generator,
        may_stretch: bool,
    ) -> None:
        """`points` are columns."""
        stages, tuning, homes = self._stages, state.rungs[rung], self._homes(state.modes, points.T)

        def evaluate(stage: Stage, columns: Array) -> Array:
            if stage is stages.gradient:
                state.fit_gradients += columns.shape[1]
                if (found := self._on_device(state, ladder, rung, columns)) is not None:
                    return found
            shared = stages.noncentring.shared(tuning.pseudo)
            shared["inverse_temperature"] = np.array(ladder[rung])
            kernel = self._posterior.backend.compile(stage.inputs, stage.outputs)
            return kernel(columns, shared=shared)[0]

        if stages.from_model:
            gradients = evaluate(stages.gradient, evaluate(stages.from_model, points))
            tuning.pseudo = stages.noncentring.fit(tuning.pseudo, points, gradients)
            points = evaluate(stages.from_model, points)
        gradients = evaluate(stages.gradient, points).T
        usable = np.isfinite(gradients.sum(axis=1) + points.sum(axis=0))
        if usable.sum() < 2:
            return
        offsets, gradients, homes = points.T[usable], gradients[usable], homes[usable]
        for home in np.unique(homes):
            for each in (offsets, gradients):
                each[homes == home] -= each[homes == home].mean(axis=0)
        scales = fisher.fit_diagonal(offsets, gradients, tuning.metric.scales)
        tuning.variances = np.einsum("ij,ij->j", offsets, offsets) / len(offsets)
        tuning.metric, tuning.adaptations = Diagonal(scales), 0
        if may_stretch:
            work = stages.gradient_work
            tuning.metric = fisher.fit_low_rank(offsets, gradients, scales, work, generator)

    @staticmethod
    def _homes(modes: list[Ellipsoid], points: Array) -> Array:
        if len(modes) < 2:
            return np.zeros(len(points), int)
        return np.asarray(np.argmin([mode.squared_distance(points) for mode in modes], axis=0))
