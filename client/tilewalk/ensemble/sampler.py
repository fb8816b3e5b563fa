"""`tilewalk.EnsembleSampler`."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilewalk.client import Client
from tilewalk.ensemble import arguments
from tilewalk.ensemble.arguments import Mixture, count, deprecate
from tilewalk.ensemble.backend import Readable, save
from tilewalk.ensemble.density import Density
from tilewalk.ensemble.errors import invalid
from tilewalk.ensemble.history import History
from tilewalk.ensemble.state import State, Steps, walkers_independent
from tilewalk.ensemble.stepping import Stepper
from tilewalk.progress import progress_bar
from tilewalk.tracing.graph import Array
from tilewalk.tracing.original import Original

_FIRST_BATCH, _LARGEST_BATCH = 200, 10_000  # steps that a server takes before any is stored


def _old_name(old: str, new: str, read: Callable[[Any], Any]) -> property:
    """One of emcee 2's, which emcee 3 keeps and many scripts still use."""

    def get(sampler: Any) -> Any:
        deprecate(old, new)
        return read(sampler)

    return property(get)


class EnsembleSampler(Readable):
    """emcee 3's sampler. `log_prob_fn` is traced on this machine, and compiled on a server.

    Where that cannot be done, the function is called here, and a `TilewalkWarning` says why.
    `server` is an address or a `Client`. Without it, TILEWALK_SERVER or a private server is used.
    """

    def __init__(
        self,
        nwalkers: int,
        ndim: int,
        log_prob_fn: Callable[..., Any],
        pool: Any = None,
        moves: Any = None,
        args: Iterable[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        backend: Any = None,
        vectorize: bool = False,
        blobs_dtype: DTypeLike | None = None,
        parameter_names: Any = None,
        a: float | None = None,
        *,
        server: str | Client | None = None,
        **deprecated: Any,
    ) -> None:
        arguments.review(**deprecated)
        if not callable(log_prob_fn):
            raise invalid("Give the log-probability function itself, not what it returns.")
        self.nwalkers, self.ndim = operator.index(nwalkers), operator.index(ndim)
        keys = arguments.parameter_keys(parameter_names, self.ndim, vectorize)
        self.parameter_names, self.params_are_named = keys, keys is not None
        given = () if args is None else tuple(args)
        original = Original(log_prob_fn, given, dict(kwargs or {}), bool(vectorize), keys)
        density = Density(original, blobs_dtype)
        self.backend = History(density) if backend is None else backend
        self._stepper = Stepper(density, Mixture.read(moves, a), server, self.ndim)
        self.pool = pool
        self.random_state = np.random.get_state()  # so np.random.seed repeats a run
        self._previous: State | None = None
        if not self.backend.initialized:
            self.reset()
        elif (shape := tuple(map(int, self.backend.shape))) != (self.nwalkers, self.ndim):
            raise invalid(
                f"The backend's (nwalkers, ndim) is {shape}, and the sampler's "
                f"{self.nwalkers, self.ndim}. To discard its steps, call its `reset`."
            )
        elif self.backend.iteration:
            self._previous = self.get_last_sample()
            self.random_state = self._previous.random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A sampler that was pickled before there were backends is made anew."""
        if "backend" in state:
            vars(self).update(state)
            return
        walk, old = state["_walk"], vars(state["_history"])
        original, fields = walk.original, walk._fields
        EnsembleSampler.__init__(
            self, state["nwalkers"], state["ndim"], original.function, None, fields["moves"],
            original.args, original.kwargs, None, original.vectorized, state["_blobs_dtype"],
            original.keys, fields["stretch_scale"], server=walk._server,
        )  # fmt: skip
        self.random_state = state["_random"].get_state()
        self._previous = None if state["_previous"] is None else State(state["_previous"])
        if old["steps"]:
            chain, log_prob = (old["_arrays"][n][: old["steps"]] for n in ("chain", "log_prob"))
            self.backend.grow(0, self.compute_log_prob(chain[-1])[1] if walk.has_blobs else None)
            self.backend.save_steps(
                Steps(chain, log_prob, old["accepted"][None]), self.random_state
            )

    def reset(self) -> None:
        """Forget the stored steps. The walkers stay where they are."""
        self.backend.reset(self.nwalkers, self.ndim)

    def run_mcmc(
        self, initial_state: ArrayLike | State | None, nsteps: int, **options: Any
    ) -> State | None:
        """Take `nsteps` more steps, from these walkers or, with None, from where they are.

        The options are those of `sample`.
        """
        last = None
        for state in self._run(initial_state, count(nsteps, "nsteps", 0), False, **options):
            last = state
        return last

    def sample(
        self,
        initial_state: ArrayLike | State | None,
        log_prob0: Any = None,
        rstate0: Any = None,
        blobs0: Any = None,
        iterations: int | None = 1,
        **options: Any,
    ) -> Iterator[State]:
        """Yield the state after each step. A server runs ahead, in batches.

        The options are `thin_by`, `store`, `progress`, `tune` and `skip_initial_state_check`.
        """
        goal = math.inf if iterations is None else count(iterations, "iterations", 0)
        options |= {"log_prob0": log_prob0, "rstate0": rstate0, "blobs0": blobs0}
        return self._run(initial_state, goal, True, **options)

    def compute_log_prob(self, coords: ArrayLike) -> tuple[Array, Array | None]:
        """Call the function at each row, and return the log probabilities and any blobs."""
        return self._stepper.density.compute(coords, self.pool)

    def get_value(self, name: str, flat: bool = False, thin: int = 1, discard: int = 0) -> Any:
        return self.backend.get_value(name, flat=flat, thin=thin, discard=discard)

    def get_last_sample(self) -> State:
        return State(self.backend.get_last_sample())

    @property
    def acceptance_fraction(self) -> Array:
        """Of each walker's proposals."""
        with np.errstate(invalid="ignore"):
            return np.asarray(self.backend.accepted) / self.iteration

    @property
    def iteration(self) -> int:
        """The number of stored steps."""
        return int(self.backend.iteration)

    @property
    def log_prob_fn(self) -> Callable[..., Any]:
        """The function, with its `args` and `kwargs`."""
        return self._stepper.density.function

    @property
    def pool(self) -> Any:
        """Its `map` makes the calls of the steps that are taken here."""
        return self._stepper.pool

    @pool.setter
    def pool(self, pool: Any) -> None:
        self._stepper.pool = pool

    @property
    def random_state(self) -> Any:
        """Of the NumPy generator that seeds each job, and that moves use here."""
        return self._stepper.random.get_state()

    @random_state.setter
    def random_state(self, state: Any) -> None:
        if state is not None:
            self._stepper.set_random_state(state)

    chain = _old_name("chain", "get_chain()", lambda s: s.get_chain().swapaxes(0, 1))
    flatchain = _old_name("flatchain", "get_chain(flat=True)", lambda s: s.get_chain(flat=True))
    lnprobability = _old_name("lnprobability", "get_log_prob()", lambda s: s.get_log_prob().T)
    flatlnprobability = _old_name(
        "flatlnprobability", "get_log_prob(flat=True)", lambda s: s.get_log_prob(flat=True)
    )
    blobs = _old_name("blobs", "get_blobs()", lambda s: s.get_blobs())
    flatblobs = _old_name("flatblobs", "get_blobs(flat=True)", lambda s: s.get_blobs(flat=True))
    acor = _old_name("acor", "get_autocorr_time()", lambda s: s.get_autocorr_time())

    def _run(
        self,
        given: ArrayLike | State | None,
        goal: float,
        stepwise: bool,
        *,
        thin_by: int = 1,
        thin: int | None = None,
        store: bool = True,
        progress: bool | str = False,
        tune: bool = False,
        **others: Any,
    ) -> Iterator[State]:
        """Yield the state after each step if `stepwise`, and otherwise after each batch."""
        thin_by, every = count(thin_by, "thin_by", 1), 1
        if thin is not None:  # it counts all steps, and stores some
            deprecate("thin", "thin_by")
            thin_by, every = 1, count(thin, "thin", 1)
        is_own = isinstance(self.backend, History) and self.backend.density is self._stepper.density
        if store and goal == math.inf and not is_own:
            raise invalid("A backend is sized beforehand. Give `iterations`, or `store=False`.")
        state = self._start(given, **others)
        if not goal:
            return
        self._stepper.prepare(state)
        if store:
            self.backend.grow(0 if is_own else int(goal) // every, state.blobs)
        # Otherwise the caller, or a file that must outlast a crash, is waiting for steps.
        at_once = not stepwise and (is_own or not store)
        done, bar = 0, None
        with ExitStack() as stack:
            while done < goal:
                ahead = goal if at_once else min(max(done, _FIRST_BATCH), _LARGEST_BATCH)
                steps, interruption = self._stepper.take(
                    state,
                    int(min(ahead, goal - done)),
                    goal - done,
                    thin_by,
                    tune=tune,
                    progress=bool(progress) and at_once and bar is None,
                )
                size = 1 if stepwise and not interruption else max(len(steps), 1)
                for first in range(0, len(steps), size):
                    part = steps[first : first + size]
                    stored = slice((-done - 1) % every, None if store else 0, every)
                    self._previous = self._keep(part, stored, state, at_once)
                    state = self._previous.copy()
                    done += len(part)
                    if not interruption:
                        yield state
                    if not np.array_equal(state.coords, part.chain[-1]):  # the caller moved them
                        state = self._start(state.coords, skip_initial_state_check=True)
                        self._stepper.prepare(state)
                        break
                if interruption:
                    raise interruption
                if progress and done < goal:
                    bar = bar or stack.enter_context(progress_bar())
                    bar.show("sampling", done / goal, f"{done:,} steps")

    def _start(
        self, given: ArrayLike | State | None, skip_initial_state_check: bool = False, **others: Any
    ) -> State:
        if given is None and self._previous is None:
            raise invalid("The first run needs the walkers' positions, not None.")
        state = State(self._previous if given is None else given)
        for old, name in {
            "log_prob0": "log_prob",
            "rstate0": "random_state",
            "blobs0": "blobs",
        }.items():
            if (value := others.pop(old, None)) is not None:
                deprecate(old, f"State({name}=...)")
                setattr(state, name, value)
        arguments.review(**others)
        is_long = np.asarray(state.coords).dtype == np.longdouble
        state.coords = np.array(state.coords, np.longdouble if is_long else float)
        if (shape := state.coords.shape) != (wanted := (self.nwalkers, self.ndim)):
            raise invalid(f"The start has the shape {shape}, not (nwalkers, ndim): {wanted}.")
        if not np.isfinite(state.coords).all():
            raise invalid("The start must be finite numbers.")
        if not (skip_initial_state_check or walkers_independent(state.coords)):
            raise invalid(
                "The walkers start on one point, line or plane, which they could never leave (a "
                "large condition number). Add a little noise to each parameter of each walker."
            )
        if (last := self._previous) and not np.array_equal(state.coords, last.coords):
            # The caller may have moved the last state's walkers, and left its values behind.
            state.log_prob = (
                None if np.array_equal(state.log_prob, last.log_prob) else state.log_prob
            )
        if given is not None:
            with suppress(TypeError, ValueError, IndexError):  # as emcee passes over any other
                self._stepper.random.set_state(state.random_state)
        return state

    def _keep(self, steps: Steps, stored: slice, before: State, may_defer: bool) -> State:
        """Store some of the steps, and return the state after the last."""
        density, random_state = self._stepper.density, self.random_state
        last = steps[-1:]
        if before.blobs is not None and steps.blobs is None:  # they come from a server
            if may_defer:
                last = replace(last, blobs=density.along(last.chain, before)[1])
            else:
                steps = replace(steps, blobs=density.along(steps.chain, before)[1])
                last = steps[-1:]
        if len(kept := steps[stored]):
            save(self.backend, kept, random_state)
        return last.state(0, random_state)
