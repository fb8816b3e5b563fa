"""Warm-up: rounds of importance sampling, each proposed from a fit to every point paid for so far.

A point is weighed against all the rounds' proposals together (Cornuet et al. 2012). The fits aim at
a flattened posterior, so that each round reaches past the tails that are known.
"""

import math
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from numpy.random import Generator
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtri

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.metric import Dense
from tilewalk_engine.samplers.mode import REAL_SHARE, Mode, Modes
from tilewalk_engine.samplers.screened.edges import Edges
from tilewalk_engine.samplers.screened.mixture import Mixture, effective_size, log_sum, normalised
from tilewalk_engine.samplers.screened.proposal import Proposal, flattened
from tilewalk_engine.samplers.screened.surrogate import Piece, fit_pieces, terms_of


@dataclass
class Region:
    """The part of the space round one peak. It is fitted alone, so none can crowd it out."""

    mixture: Mixture
    pieces: list[Piece]
    finds: int  # the climbs that ended here
    log_mass: float
    is_covered: bool = False  # its weights needed no tempering
    is_rising: bool = True  # the last round added much to its mass, or to its peak
    edges: Edges = field(default_factory=Edges)

    def holds(self, peak: Mode) -> bool:
        """Whether its proposals reach the place, about as often as its density asks."""
        distances = self.mixture.distances(peak.extent.centre[None])
        expected = self.log_mass + float(self.mixture.log_density(distances)[0])
        is_near = distances.min() < chdtri(len(peak.extent.centre), policy.NEGLIGIBLE_SHARE)
        return bool(is_near and peak.log_density < expected + policy.SURPRISE)

    def follow(self, point: Array) -> None:
        self.mixture = self.mixture.reaching(point)
        self.pieces = [*self.pieces, Piece.unknown(self.pieces[0].peak)]

    def joined(self, other: "Region") -> "Region":
        log_masses = np.array([self.log_mass, other.log_mass])
        return Region(
            Mixture.joined([self.mixture, other.mixture], normalised(log_masses)),
            self.pieces + other.pieces,
            self.finds + other.finds,
            float(log_sum(log_masses)),
        )


@dataclass
class Round:
    proposal: Proposal
    tries: int
    probes: Mixture | None = None  # whose draws no surrogate screens
    probe_calls: int = 0

    def draw(self, generator: Generator) -> Array:
        points = self.proposal.draw(generator, self.tries)[0]
        if not self.probes:
            return points
        probed = self.probes.draw(generator, self.probe_calls, policy.EXPLORING_FREEDOM)
        return np.vstack([points, probed])

    def log_coverage(self, points: Array) -> Array:
        """Of its calls in a unit of volume round each point."""
        screened = self.proposal.log_density(points) + math.log(self.tries)
        if not self.probes:
            return screened
        probed = self.probes.log_density(self.probes.distances(points), policy.EXPLORING_FREEDOM)
        return np.asarray(np.logaddexp(screened, probed + math.log(self.probe_calls)))

    def log_share(self, points: Array) -> Array:
        """The same, for each call of a candidate."""
        return self.log_coverage(points) - math.log(policy.PILOT_TRIES)


def _tempered(log_weights: Array, least: float) -> tuple[Array, bool]:
    """The highest power of the weights that leaves an effective size, and whether that is 1."""
    for power in 0.7 ** np.arange(60):
        if effective_size(weights := normalised(power * log_weights)) >= least:
            break
    return weights, bool(power == 1)


@dataclass
class Learning:
    regions: list[Region]
    points: Array  # those with a finite density
    log_densities: Array
    log_coverage: Array  # of all rounds' proposals together, each times its tries
    rounds: list[Round] = field(default_factory=list)
    calls: int = 0
    candidate: Round | None = None  # what would be frozen now, with its tries for each pilot's pass
    efficiencies: list[float] = field(default_factory=list)  # of each one, on later points too
    is_settled: bool = False

    @staticmethod
    def empty(dimensions: int) -> "Learning":
        return Learning([], np.empty((0, dimensions)), np.empty(0), np.empty(0))

    def add_peaks(self, peaks: list[Mode]) -> bool:
        """Each that no region holds gets its own. Return whether all that matter fitted in."""
        known, has_room = list(self.regions), True
        heaviest = max([each.log_mass for each in known + peaks])
        for peak in peaks:
            centre = peak.extent.centre
            if home := next((region for region in known if region.holds(peak)), None):
                home.finds += peak.finds
            elif len(self.regions) >= policy.MOST_REGIONS:
                has_room &= peak.log_mass < heaviest + math.log(REAL_SHARE)
            elif peak.log_mass > heaviest - policy.LIGHT_REGION / (2 if known else 1):
                mixture = Mixture.single(centre, peak.extent.metric.colour(np.eye(len(centre))).T)
                unknown = Piece.unknown(peak.log_density)
                self.regions.append(Region(mixture, [unknown], peak.finds, peak.log_mass))
                self.is_settled = False
        return has_room

    def follow_leads(self, trail: Array) -> Array:
        """Propose where the search met far more density than the fit would.

        An arm that holds a thousandth of the mass and a quarter of the variance fills much of the
        prior, so climbs come down it. Rows hold a point and its log density. Return those not used.
        """
        if not (self.candidate and any(region.is_covered for region in self.regions)):
            return trail
        points, log_densities = trail[:, :-1], trail[:, -1]
        log_mass = log_sum(self.log_densities - self.log_coverage)
        surprises = log_densities - log_mass - self.candidate.log_share(points)
        each = np.array([region.mixture.distances(points).min(axis=0) for region in self.regions])
        # The share of a variance in an arm this dense and long, and as wide as the bulk.
        stakes = log_densities - self.log_densities.max() + 1.5 * np.log1p(each.min(axis=0))
        is_lead = (surprises > policy.SURPRISE) & (stakes > math.log(policy.LEAD_STAKE))
        is_left = np.ones(len(trail), bool)
        for _ in range(policy.MOST_LEADS):
            if len(leads := np.flatnonzero(is_lead & is_left)):
                lead = leads[log_densities[leads].argmax()]
                region, self.is_settled = self.regions[each[:, lead].argmin()], False
                region.follow(points[lead])
                is_left &= region.mixture.distances(points)[-1] > chdtri(self._dimensions, 0.1)
        return trail[is_left]

    @property
    def _dimensions(self) -> int:
        return int(self.points.shape[1])

    @property
    def _flattening(self) -> float:
        return 1 / (1 + math.sqrt(self._dimensions) / policy.FLATTENING)

    @property
    def weights(self) -> Array:
        """That make the points a sample of the posterior."""
        return normalised(self.log_densities - self.log_coverage)

    @property
    def round_size(self) -> int:
        least, most = policy.LEARNING_ROUND
        own = max(least, policy.ROUND_PER_TERM * terms_of(self._dimensions, 2))
        return int(min(most, max(own * len(self.regions) ** 0.5, policy.ROUND_GROWTH * self.calls)))

    def ask(self, generator: Generator) -> Array:
        proposal, passing = self._proposal(generator, self._flattening, policy.LEARNING_EVEN_WEIGHT)
        each = [probe for region in self.regions for probe in region.edges.probes]
        probes = Mixture.joined(each, np.full(len(each), 1 / len(each))) if each else None
        probe_calls = round(policy.PROBE_SHARE * self.round_size) if each else 0
        tries = math.ceil((self.round_size - probe_calls) / passing)
        self.rounds.append(Round(proposal, tries, probes, probe_calls))
        return self.rounds[-1].draw(generator)

    def tell(self, generator: Generator, points: Array, log_densities: Array) -> None:
        self.calls += len(points)
        self._add(points[log_densities > -np.inf], log_densities[log_densities > -np.inf])
        self._refit()
        if not len(self.points):
            return
        if self.candidate:
            self.efficiencies.append(self._efficiency(self.candidate))
            self.is_settled = self._has_settled()
        proposal, passing = self._proposal(generator, 0.0, policy.FIT_EVEN_WEIGHT)
        self.candidate = Round(proposal, round(policy.PILOT_TRIES / passing))

    def _add(self, points: Array, log_densities: Array) -> None:
        old = np.logaddexp(self.log_coverage, self.rounds[-1].log_coverage(self.points))
        new = log_sum(np.array([one.log_coverage(points) for one in self.rounds]))
        self.log_coverage = np.concatenate([old, new])
        self.points = np.concatenate([self.points, points])
        self.log_densities = np.concatenate([self.log_densities, log_densities])

    def _affinities(self) -> Array:
        """Of shape (regions, points)."""
        return np.array(
            [
                region.log_mass + region.mixture.log_density(region.mixture.distances(self.points))
                for region in self.regions
            ]
        )

    def _homes(self) -> AnyArray:
        """By shape alone, since a mass that is underestimated would lose its points."""
        if len(self.regions) == 1:
            return np.zeros(len(self.points), int)
        masses = np.array([[region.log_mass] for region in self.regions])
        return np.asarray((self._affinities() - masses).argmax(axis=0))

    def _refit(self) -> None:
        self._join_neighbours()
        homes = self._homes()
        for number, region in enumerate(self.regions):
            own = homes == number
            if own.sum() > 2 * (self._dimensions + 1):
                self._refit_region(region, own)
            elif len(self.points) < policy.LEARNING_ROUND[0] / 4:  # the support is narrower
                old = region.mixture
                region.mixture = Mixture(old.weights, old.centres, 0.3 * old.factors)
            else:
                region.log_mass -= policy.LIGHT_REGION / 4
                region.is_rising = False
        heaviest = max(region.log_mass for region in self.regions)
        self.regions = [
            region
            for region in self.regions
            if region.log_mass >= heaviest - policy.LIGHT_REGION / (1 if region.is_rising else 2)
        ]

    def _join_neighbours(self) -> None:
        """Regions that share much of their mass, as along a ridge, are one mode."""
        if len(self.regions) == 1 or not len(self.points):
            return
        weights, shares = self.weights, normalised(self._affinities())
        shared, masses = (shares * weights) @ shares.T, shares @ weights
        least = policy.SHARED_MASS * np.minimum.outer(masses, masses)
        labels = connected_components(shared > least, directed=False)[1]
        members = (
            [self.regions[n] for n in np.flatnonzero(labels == k)] for k in np.unique(labels)
        )
        self.regions = [reduce(Region.joined, regions) for regions in members]

    def _refit_region(self, region: Region, own: AnyArray) -> None:
        points, log_densities, dimensions = (
            self.points[own],
            self.log_densities[own],
            self._dimensions,
        )
        log_mass = float(log_sum(log_densities - self.log_coverage[own]))
        rise = max(log_mass - region.log_mass, log_densities.max() - region.pieces[0].peak)
        region.log_mass, region.is_rising = log_mass, bool(rise > 1)
        target = flattened(log_densities, log_densities.max(), self._flattening)
        least = min(len(points) / 4, policy.FIT_POINTS_PER_DIMENSION * (dimensions + 1))
        weights, region.is_covered = _tempered(target - self.log_coverage[own], least)
        components = len(region.mixture)
        if any(piece.error > policy.ROUGH_SURROGATE for piece in region.pieces):
            each = policy.POINTS_PER_TERM * terms_of(dimensions, 2) + policy.COMPONENT_POINTS
            affordable = min(policy.MOST_COMPONENTS, int(effective_size(weights) / each))
            components = max(components, min(affordable, 2 * components))
        if region.is_covered:  # which minimises the weights' variance, and so follows a tail out
            shortfall = target - region.mixture.log_density(region.mixture.distances(points))
            emphasis = np.exp(shortfall - weights @ shortfall)
            spare = effective_size(weights) / (policy.POINTS_PER_TERM * terms_of(dimensions, 2))
            weights = weights * np.clip(emphasis, 1, np.clip(spare, 1, policy.MOST_EMPHASIS))
        used = weights > 1e-3 * weights.mean()
        region.mixture = region.mixture.refitted(points[used], weights[used], components)
        region.pieces = fit_pieces(region.mixture, points, log_densities)
        # Where one component is enough, nothing bends, and its own tails reach far enough.
        if region.is_covered and len(region.mixture) > 1 and log_mass > self._negligible_log_mass:
            weights = normalised(log_densities - self.log_coverage[own])
            region.edges = region.edges.after_round(region.mixture, points, weights)
        else:
            region.edges = Edges()

    @property
    def _negligible_log_mass(self) -> float:
        return max(region.log_mass for region in self.regions) + math.log(policy.NEGLIGIBLE_SHARE)

    def _proposal(
        self, generator: Generator, flattening: float, even: float
    ) -> tuple[Proposal, float]:
        """With the share of its tries that pass. `even` of the weight goes to all regions alike."""
        log_masses = np.array([region.log_mass for region in self.regions])
        log_masses -= log_sum(log_masses)
        claims = np.minimum(1, np.exp(log_masses) / policy.NEGLIGIBLE_SHARE) ** (
            0.25 if flattening else 1
        )
        shares = (1 - even) * np.exp(log_masses) + even * claims / claims.sum()
        boosts = np.log(shares) - log_masses
        proposal = Proposal(
            Mixture.joined([region.mixture for region in self.regions], shares),
            [piece for region in self.regions for piece in region.pieces],
            np.repeat(boosts, [len(region.mixture) for region in self.regions]),
            flattening,
        )
        if not len(self.points):
            return proposal, 1.0
        target, homes = self.log_densities.copy(), self._homes()
        for number, region in enumerate(self.regions):
            own = homes == number
            target[own] = flattened(target[own], region.pieces[0].peak, flattening) + boosts[number]
        weights = normalised(target - self.log_coverage)
        return proposal.tuned(generator, self.points, target, weights)

    def _efficiency(self, candidate: Round) -> float:
        """The effective size of its importance weights, for each call."""
        log_ratios = self.log_densities - self.log_coverage
        log_mass = log_sum(log_ratios)
        own = candidate.log_share(self.points)
        return float(np.exp(2 * log_mass - log_sum(log_ratios + self.log_densities - own)))

    def _has_settled(self) -> bool:
        """No moment rests on a few points, and another round would cost more than it saves."""
        weights = self.weights
        squares = (self.points - weights @ self.points) ** 2
        squares = np.minimum(squares / (weights @ squares), policy.FARTHEST_LEVERAGE)
        leverage = np.max(weights[:, None] * (1 + squares))
        is_open = (
            r.edges.is_advancing or not r.is_covered
            if r.log_mass > self._negligible_log_mass
            else r.is_rising
            for r in self.regions
        )
        if leverage > policy.MOST_LEVERAGE or any(is_open):
            return False
        calls = policy.PLANNED_ESS / np.maximum([0, 0, *self.efficiencies][-3:], 1e-12)
        least_to_save = self.round_size
        # Where the surrogate is rough, one round with no surprise may be luck.
        is_exact = all(p.error < policy.ROUGH_SURROGATE for r in self.regions for p in r.pieces)
        recent = calls[-1] if is_exact else calls[-2:].max()
        if recent - policy.PLANNED_ESS / policy.BEST_EFFICIENCY < least_to_save:
            return True
        return bool(recent < self.calls and np.ptp(calls) < 2 * least_to_save)

    def kurtoses(self, values: Array) -> Array:
        """Of the posterior, given a row of values for each point."""
        weights = self.weights
        offsets = values - weights @ values
        squares = (offsets / np.abs(offsets).max(axis=0)) ** 2
        return np.asarray(np.nan_to_num(weights @ squares**2 / (weights @ squares) ** 2, nan=1))

    def modes(self) -> Modes:
        found, homes = [], self._homes()
        for number in np.unique(homes):
            region, own = self.regions[number], homes == number
            log_ratios = (self.log_densities - self.log_coverage)[own]
            whole = Mixture.single(region.mixture.centres[0], region.mixture.factors[0])
            whole = whole.refitted(self.points[own], normalised(log_ratios), 1)
            extent = Ellipsoid(whole.centres[0], Dense(whole.factors[0]))
            peak = float(self.log_densities[own].max())
            found.append(Mode(extent, peak, float(log_sum(log_ratios)), region.finds))
        return Modes(sorted(found, key=lambda mode: -mode.log_mass))
