"""`tilewalk.EnsembleSampler`."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilewalk.client import Client
from tilewalk.ensemble import arguments
from tilewalk.ensemble.autocorrelation import integrated_time
from tilewalk.ensemble.history import History
from tilewalk.ensemble.state import State
from tilewalk.ensemble.walking import Steps, Walk
from tilewalk.errors import refusal
from tilewalk.progress import progress_bar
from tilewalk.tracing.graph import Array
from tilewalk.tracing.original import Original

_FIRST_BATCH, _LARGEST_BATCH = 200, 10_000  # steps that `sample` takes ahead of its caller


class EnsembleSampler:
    """emcee 3's sampler. `log_prob_fn` is traced on this machine, and compiled on a server.

    `server` is an address or a `Client`. Without it, TILEWALK_SERVER or a private server is used.
    An argument that cannot be honoured is named in a `TilewalkWarning` or a `Refused`.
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
        arguments.review(pool=pool, backend=backend, **deprecated)
        self.nwalkers, self.ndim = operator.index(nwalkers), operator.index(ndim)
        keys = arguments.parameter_keys(parameter_names, self.ndim)
        if keys and vectorize:
            raise refusal("`parameter_names` cannot go with `vectorize`, here as in emcee.")
        given = () if args is None else tuple(args)
        original = Original(log_prob_fn, given, dict(kwargs or {}), bool(vectorize), keys)
        self._walk = Walk(original, server, arguments.move_fields(moves, a))
        self._blobs_dtype = blobs_dtype
        self._random = np.random.RandomState()
        self._random.set_state(np.random.get_state())  # so np.random.seed repeats a run
        self._previous: Array | None = None
        self.reset()

    def reset(self) -> None:
        """Forget the stored steps. The walkers stay where they are."""
        self._history = History(self.nwalkers, self.ndim)

    def run_mcmc(
        self,
        initial_state: ArrayLike | State | None,
        nsteps: int,
        *,
        thin_by: int = 1,
        store: bool = True,
        progress: bool | str = False,
        **others: Any,
    ) -> State | None:
        """Store `nsteps` more steps, from these walkers or, with None, from where they are."""
        arguments.review(**others)
        start = self._start(initial_state)
        if _count(nsteps, "nsteps", 0) == 0:
            return None
        steps = self._take(start, int(nsteps), thin_by, bool(progress))
        self._keep(steps, slice(None), store)
        if steps.interruption:
            raise steps.interruption
        return self._state(steps.chain[-1], steps.log_prob[-1])

    def sample(
        self,
        initial_state: ArrayLike | State | None,
        *,
        iterations: int | None = 1,
        thin_by: int = 1,
        store: bool = True,
        progress: bool | str = False,
        **others: Any,
    ) -> Iterator[State]:
        """Yield the state after each step. The server runs ahead, in batches."""
        arguments.review(**others)
        start, done = self._start(initial_state), 0
        goal = math.inf if iterations is None else _count(iterations, "iterations", 0)
        with progress_bar(bool(progress)) as bar:
            while done < goal:
                bar.show("sampling", done / goal, f"{done:,} steps")
                batch = int(min(max(done, _FIRST_BATCH), _LARGEST_BATCH, goal - done))
                steps = self._take(start, batch, thin_by, False)
                if steps.interruption:
                    raise steps.interruption
                for step in range(batch):
                    self._keep(steps, slice(step, step + 1), store)
                    state = self._state(steps.chain[step], steps.log_prob[step])
                    yield state
                    done, start = done + 1, self._start(state)
                    if not np.array_equal(start, steps.chain[step]):
                        break  # the caller moved the walkers

    def get_chain(self, *, flat: bool = False, thin: int = 1, discard: int = 0) -> Array:
        """Return the shape (steps, nwalkers, ndim), or with `flat`, (all draws, ndim)."""
        return self._history.get("chain", flat, thin, discard)

    def get_log_prob(self, *, flat: bool = False, thin: int = 1, discard: int = 0) -> Array:
        """Return the log probability of each draw of `get_chain`."""
        return self._history.get("log_prob", flat, thin, discard)

    def get_blobs(self, *, flat: bool = False, thin: int = 1, discard: int = 0) -> Array | None:
        """Return what the function gives after its log probability, by calling it at each draw."""
        return self._blobs(self.get_chain(flat=flat, thin=thin, discard=discard))

    def get_last_sample(self) -> State:
        return self._state(self.get_chain()[-1], self.get_log_prob()[-1])

    def get_autocorr_time(
        self, *, discard: int = 0, thin: int = 1, c: float = 5, tol: float = 50, quiet: bool = False
    ) -> Array:
        """Return each parameter's time in steps. A chain under `tol` of them is an error."""
        return thin * integrated_time(self.get_chain(discard=discard, thin=thin), c, tol, quiet)

    @property
    def acceptance_fraction(self) -> Array:
        """Of each walker's proposals."""
        with np.errstate(invalid="ignore"):
            return self._history.accepted / self._history.steps

    @property
    def iteration(self) -> int:
        """The number of stored steps."""
        return self._history.steps

    @property
    def random_state(self) -> Any:
        """Of the NumPy generator that seeds each job."""
        return self._random.get_state()

    @random_state.setter
    def random_state(self, state: Any) -> None:
        self._random.set_state(state)
        self._walk.forget_job()

    # emcee 2's names, which emcee 3 keeps and many scripts still use.
    chain = property(lambda self: self.get_chain().swapaxes(0, 1))
    flatchain = property(lambda self: self.get_chain(flat=True))
    lnprobability = property(lambda self: self.get_log_prob().swapaxes(0, 1))
    flatlnprobability = property(lambda self: self.get_log_prob(flat=True))
    blobs = property(lambda self: self.get_blobs())
    flatblobs = property(lambda self: self.get_blobs(flat=True))

    def _start(self, given: ArrayLike | State | None) -> Array:
        if given is None and self._previous is None:
            raise refusal("The first run needs the walkers' positions, not None.")
        start = np.array(
            self._previous if given is None else getattr(given, "coords", given), float
        )
        if start.shape != (wanted := (self.nwalkers, self.ndim)):
            raise refusal(f"The start has the shape {start.shape}, not (nwalkers, ndim): {wanted}.")
        return start

    def _take(self, start: Array, draws: int, thin_by: int, progress: bool) -> Steps:
        return self._walk.take(start, draws, _count(thin_by, "thin_by", 1), self._random, progress)

    def _keep(self, steps: Steps, some: slice, store: bool) -> None:
        if len(chain := steps.chain[some]):
            self._previous = chain[-1].copy()
        if store:
            self._history.add(chain, steps.log_prob[some], steps.accepted[some])

    def _state(self, coords: Array, log_prob: Array) -> State:
        return State(coords.copy(), log_prob.copy(), self._blobs(coords), self.random_state)

    def _blobs(self, points: Array) -> Array | None:
        if not self._walk.has_blobs:
            return None
        distinct, places = np.unique(points.reshape(-1, self.ndim), axis=0, return_inverse=True)
        rows = [tuple(self._walk.original.whole_result(point)[1:]) for point in distinct]
        try:
            blobs = np.array(rows, self._blobs_dtype)
        except ValueError:  # of several shapes
            blobs = np.array(rows, object)
        if blobs.dtype.kind in "US":
            blobs = np.array(rows, object)
        shape = [size for size in blobs.shape[1:] if size != 1]
        return blobs[places].reshape(*points.shape[:-1], *shape)


def _count(value: Any, name: str, least: int) -> int:
    if not (least <= value < math.inf and value == int(value)):
        raise refusal(f"`{name}` must be a whole number, {least} or more.")
    return int(value)
