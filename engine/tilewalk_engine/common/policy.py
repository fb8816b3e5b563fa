"""The tuning constants of search, warm-up, sampling and checks, each with its reason.

Read them as `policy.NAME`, so that an experiment can change one. Seconds here are counted work
(`graph.work.PER_SECOND` each), never the clock, unless they say so. A comment that ends in
"Off: ..." marks a safeguard, and gives the value that turns it off.
"""

# --- Search ---

# Rounds. Half of a round's climbers start from the best candidates, and half from any.
ROUND_SECONDS = 0.2  # sets the number of climbers
CLIMBERS = (4, 32)  # the least and most in a round; beyond 32, a round is no longer cheap
GIVEN_CLIMBERS = 4  # of the user's own starts, so that their mode is known
STARTS_NEAR_ZERO = 2  # from vague priors, a climb may never pass a hierarchy's bulk. Off: 0
POOL_SECONDS = 0.025  # sets the number of candidates
POOL = (256, 2048)  # the least and most candidates in a round
LEAST_ROUGH_POOL = 32  # for hmc, whose models are large: there no candidate is near a peak
LEAST_RUGGED_ROUNDS = 3  # once there are two peaks, there may be more. Off: 1
MOST_ROUNDS = 12  # by then, more peaks are a matter for a warning
SURE_FINDS = 3  # of a mode, after which one as easy to find is seldom missed. Off: 1
SEARCH_BATCH_NUMBERS = 2**23  # in an array of points, which keeps large models linear
PROBED_NUMBERS = 2**20  # in the points that probe along coordinates, whose count is quadratic
SEAM_TURNS = 0.382  # from the best peak; symmetry often puts another half a turn away

# Candidates.
CANDIDATE_DECADES = (0.3, 1, 1, 2, 3, 6, 12, 32)  # from 1, with no prior. Off: (0.3,)
# Of a candidate's coordinates. A narrow support is often near a number in the data. Off: (0,)
SHARES_NEAR_CONSTANTS = (0, 0, 0.5, 1)
VAST_DRAW = 1e6  # from a prior or bounds; half of those beyond get the values above. Off: inf
MOST_SCANNED = 16  # coordinates, searched alone for a narrow peak such as a period. Off: 0
SCAN_TRIES = 64  # for each of those
NOISE_LEVEL = 1.0  # a change in log density, from the last digits alone. Off: inf

# Climbs.
NEWTON_ALONE_DIMENSIONS = 64  # up to here, its few iterations cost less than L-BFGS's many
ASSURED_NEWTON_DIMENSIONS = 256  # the `fitted` move needs a dense metric at any price
NEWTON_ITERATION_SECONDS = 0.1  # beyond, one climber's iteration may cost this much
CLIMB_SECONDS = 2.0  # sets the iterations of each method, between the next two pairs
NEWTON_ITERATIONS = (12, 120)  # a few from L-BFGS's end, and many along a curved ridge
LBFGS_ITERATIONS = (200, 1000)  # about ten for each unit of the metric's error in a width
LEAD_IN_ITERATIONS = 0.25  # of L-BFGS for each dimension, where Newton's method follows
# `hmc` fits a metric of its own and climbs as it goes, so it needs only to be near each mode. Above
# these dimensions its search takes L-BFGS alone, for this long, within these iterations.
ROUGH_DIMENSIONS, ROUGH_SECONDS, ROUGH_ITERATIONS = 16, 0.02, (24, 60)
TYPICAL_NEWTON_ITERATIONS = 15  # for budgets
LEAST_GAIN = 2e-3  # in log density; the peak is then about 0.06 sd away
ELBO_PAIRS = 3  # of opposite draws, which cancel the slope's part
ELBO_PATIENCE = 30  # iterations with no better ELBO: a funnel's neck. Off: 1000
LONGEST_STEP = 1e120  # on an endless plateau; its square is still finite

# Newton's method.
GRADIENT_COMPILE_SECONDS = 0.08  # which would nearly double a tiny job, so it uses values alone
PROBE_FALL = 1e-3  # in log density, which is a step of 0.03 sd
STALLED_PROBE_FALL = 1.0  # after a stall, to see past a cusp or a step. Off: 1e-3
PROBE_RELATIVE_FALL = 1e-8  # far from a peak, rounding would swallow less. Off: 0
MOST_PROBE_TRIES = 40  # enough to cross 120 decades and then to bisect
LEAST_CURVATURE = 1e-6  # a flat direction has none, so its axis grows 1000-fold in an iteration
MOST_MIXED_CURVATURE = 1e6  # more is an artefact, on which `eigh` can fail. Off: inf

# L-BFGS.
HISTORY = 8  # steps; the metric stretches twice as many directions
SCALING_PROBES = 4  # pairs of gradients, which give each scale to about 20%
SCALING_STEP = 0.1  # in sds: long enough to see a cusp nearby
MOST_RESCALING = 100.0  # in one iteration, since one wild coordinate spoils all probes
MOST_FIRST_SCALINGS = 20  # which cross 40 decades. Off: 0
LEAST_SECANT_CURVATURE = 1e-10  # and its inverse the most; beyond, a step is out of date

# Modes.
MOST_MODES = 64  # kept, by mass
MASS_DRAWS = 128  # for importance sampling, which gives a mass to about 10%
MASS_ABOVE_LAPLACE = 3.0  # in log mass: a lucky draw landed in another mode. Off: inf
MASS_BELOW_LAPLACE = 10.0  # in log mass: all the draws may fall beyond walls. Off: inf
SHALLOW_VALLEY = 7.0  # a fall in log density that walkers cross unaided. Off: 0
BULK_CANDIDATES = 4  # places of best ELBO that are weighed against the peaks. Off: 0
BULK_MARGIN = 1.0  # in log mass, by which one must outweigh them
BASE_DOUBLINGS = 23  # of the top peak's width, to find a broad base under it. Off: 0
BASE_DRAWS = 16  # at each of those widths
SPIKE_CLIMBERS = 8  # in a round, towards terms that are negligible in the known modes. Off: 0
SPIKE_LOOP_STEPS = 400  # a loop over components is written out; a longer one is over rows. Off: 0
SPIKE_ELEMENTS = 16  # or the dimensions; a term with more is over rows of data, which share no peak

# Arms, and long tails.
STATIONS = 21  # at which a coordinate is pinned, from 1 to 190 sds
STATION_RATIO = 1.3  # between neighbours, so that their ellipsoids overlap
ARMS_SECONDS = 2.0  # arms are not sought if that would take longer. Off: 0
MOST_ARMS = 24  # each slows the `fitted` move
LEAST_ARM_SHARE = 1e-6  # of the mass; at 190 sds, that adds 4% to a variance
ARM_TRIAL_DRAWS = 16  # on an arm, to compare the posterior with the proposal
UNCOVERED_RATIO = 5.0  # times more posterior than proposal, for an arm to be added
LONG_TAIL_VARIANCE = 0.05  # the part from beyond 10 sds that prolongs warm-up

# Tails with no variance or no mass.
TAIL_REACHES = (15.0, 25.0)  # logarithms of the distance, in widths of the ensemble
TAIL_MARGIN = 0.1  # of its width on a log scale, by which the mass may outreach the ensemble
LAST_REACHES = (590.0, 600.0)  # logarithms of the value itself; a float ends at 709
TAIL_POWER_SLACK = 0.03  # a Cauchy or flat tail has exactly the critical power
TAIL_SECONDS = 0.5  # for the probe in which the other parameters follow. Off: 0


# --- Defaults ---

DEFAULT_TARGET_ESS = 4000  # puts a mean's Monte Carlo error at 1.6% of the sd
DEFAULT_SECONDS = 600.0  # by the clock; a job that has no `steps` must end some time
DEFAULT_ENSEMBLES = 4  # the usual number of chains for R-hat
WALKERS_PER_DIMENSION = 3  # each half must span the space, with some to spare

# --- Placing the walkers ---

START_TRIES = 200  # redraws of a walker that has no density, by when they have shrunk to nothing
START_TRIES_AT_FULL_WIDTH = 12  # enough beside a wall, so that only a thin support shrinks them
# A Gaussian's draws lie d / 2 below its peak, give or take 0.7 times the root of d. A walker is in
# its mode down to so many roots further, plus a margin for skew.
DEPTH_SPREAD, DEPTH_MARGIN = 4, 10
COMPLETION_CANDIDATES, COMPLETION_CLIMBERS = 1024, 8  # for a partial `init`: a small search

# --- Tempering ---

AUTO_RUNGS = (4, 48)  # the evidence needs a few, and each one costs as much as the cold rung
RUNG_SPACING = 2.4  # over the root of the dimensions: two swaps in five succeed on a Gaussian
HOTTEST_WITHOUT_A_PRIOR = 1e-3  # an inverse temperature; hotter walkers would run away

# --- Moves ---

# Of the steps in warm-up. `fitted` is the best where it works, so it gets most trials.
STRETCH_SHARE, DE_SHARE, FITTED_SHARE = 0.15, 0.35, 0.5
DE_ACCEPTANCE = 0.22  # near a random walk's best, in more than a few dimensions
DE_SCALE_CHANGE = (0.5, 1.5)  # in one window, whose acceptance is noisy
DE_SCALE = (0.05, 1.2)  # of ter Braak's; between modes acceptance stays low at any length
DE_WHOLE_DIFFERENCES = 0.1  # of its steps; without them, `de` alone seldom crosses between modes
FIT_GROUPS = 4  # of walkers, whose discord measures the noise of a fit
LEAST_IN_A_FIT_GROUP = 8  # draws; with fewer, the old fit stays
FIT_EVEN_WEIGHT = 0.1  # spread over all modes, or one that empties is never entered again
ARMS_WEIGHT = 0.3  # of `fitted` proposals; far above the arms' mass, so visits are many and short

# --- Warm-up of the ensemble sampler ---

FIRST_WINDOW = 16  # steps; a Gaussian needs only to confirm the search's fit
LEAST_WARMUP = 48  # two windows, so that one is run on a refitted proposal
LEAST_TEMPERED_WARMUP = 240  # four windows, since the ladder settles slowly
ASSURED_WARMUP, MOST_WARMUP = 1_008, 65_520  # between these, the work decides when to give up
WARMUP_SECONDS = 8.0  # past this, walkers that have not settled are left to the checks
SETTLED_MEMORY = 0.2  # the window is then about five autocorrelation times long
# A shift that matters, plus one beyond chance. A fit to the whole of a window that drifts is so
# poor that warm-up from a far start takes five times as long.
DRIFT_SDS, DRIFT_ERRORS = 0.1, 4
WINDOW_RECORDS = (16, 128)  # enough to see a drift; more would only be correlated
TRACED_WALKERS = 256  # enough for a fit, and it bounds the checkpoint
STRETCH_TAU_PER_DIMENSION = 10  # roughly; it sets the thinning when there is no warm-up
# `fitted` gets above 0.7 on a Gaussian of any size. A posterior below this is far from Gaussian,
# and gets the exploring steps, the arms and the spare steps, or a banana takes over 100 times the
# steps. So does one with a long tail, which acceptance hides, or its sd comes out far too small.
GAUSSIAN_ACCEPTANCE = 0.6
# Walkers can look settled round the peak of a bent ridge long before any has found its far arm.
# Without these steps, or without the arms, a saturating curve converges with a width 12% off.
EXPLORING_STEPS, EXPLORING_SECONDS = 4_080, 0.25
ARMS_STEP = 496  # by then the fit covers the core, and what it misses is an arm
# Strays are rescued, since one walker stuck in a light mode spoils every sd.
RESCUE_CLIMBERS = 6  # strays share few modes, and the next window takes any that are left
HOPELESS_DEPTHS = 20  # a stray so many times deeper than any draw is moved, in a mode or not
NEGLIGIBLE_SHARE = 1e-3  # of the mass, with room for the error of its estimate

# --- Choosing the sampler ---

# With more dimensions, ensemble moves need over 128 walkers each, and lose even on a Gaussian.
ENSEMBLE_DIMENSIONS = 42
JUMPY_DIMENSIONS = 100  # up to here they keep a density that jumps, which a gradient cannot see
# With fewer, ensemble moves are quick on any shape, and the search for thin arms is affordable.
LEAST_HMC_DIMENSIONS = 8
GRADIENTS_PER_DRAW = 12  # for an effective one, where the posterior is far from Gaussian
SWITCH_SECONDS = 0.1  # that hmc must save, since it compiles and warms up afresh
HMC_WALKERS, HMC_BLOCK = 32, 8  # in all, and the least in an ensemble: each pays for warm-up
DEVICE_DRAW_NUMBERS = 2**18  # an accelerator takes more walkers, while a draw of all is this small

# --- The gradient sampler ---

TARGET_ACCEPT = 0.85  # the two-stage integrator's error rises steeply below this
MOST_ACCEPT = 0.98  # warm-up raises the target up to here, while it sees divergences
DIVERGENT_ENERGY = 1000  # Stan's; a stable trajectory's error is about 1
FIRST_STEP, FIRST_DURATION = 1.0, 1.0  # in sds; the step falls as the fourth root of the dimensions
ERROR_POWER = 3  # of the step, in the root of the energy's error; 2 only for very short steps
STEP_CHANGE = (0.4, 1.6)  # in one window, since an acceptance near 0 or 1 says little
# A walker's step is short of the full one by up to this share, times a uniform to this power.
STEP_JITTER, STEP_JITTER_POWER = 0.75, 6
DURATION_JITTER = 0.7  # either way; enough that no coordinate's period can match
DURATION_RATE = 0.25  # of its logarithm, in one window
MOST_LEAPS = 512  # 1,024 gradients, as in Stan
MOST_RENEWAL = 1.0  # one less the slowest coordinate's autocorrelation, at a lag of one step
SLOWEST_POWER = 4  # weighs the coordinates towards the slowest, and still averages their noise
HMC_WINDOW = 4  # steps; with 32 walkers that gives the acceptance to 3%
FIT_SPACING = 1.45  # times the steps so far
MOST_FIXED_EFFECTS = 32  # that a level's centring follows, at two products for each element
DRAWS_PER_REGRESSOR = 4  # in the fit of that centring
LARGEST_BLOCK = 8  # a vector up to this long is non-centred by a matrix of its own, at cubic cost
LOW_RANK_STEP = 12  # before this, there are too few draws to find directions
SAMPLE_DRAWS, SAMPLE_NUMBERS = 1024, 2**21  # for a fit; the second bounds the checkpoint
DENSE_METRIC, DRAWS_PER_DIMENSION = 300, 3  # up to here, and with so many, all directions count
CANDIDATE_DIRECTIONS = 32  # the widest and the stiffest
BULK_STRETCH = 1.5  # the spread of sds that a fit leaves, by noise and curvature
RESCUING_STEPS, STUCK_CHANCE = 24, 0.05  # of the median walker's acceptance. Off: 0 steps.
LEAST_HMC_WARMUP, LEAST_WARMUP_DRAWS = 24, 1500  # steps, and draws of all walkers together
WARMUP_TAUS = 8  # so that the start is forgotten, and the fit has seen the slowest coordinate move
MOST_HMC_WARMUP = 1000  # Stan's; walkers that have not settled by then are left to the checks
STEADYING_STEPS = 16  # after the last fit, for the step alone
# So often, the CPU repeats a leap of an accelerator's for so many walkers: under 1% of the work.
TRIAL_STEPS, TRIAL_WALKERS = 16, 8

# --- Sampling ---

STRIDE_SECONDS = 0.1  # a cancel waits for one stride, and each has a fixed cost
STORING_WORK = 1600  # to write one number, and read and sort it for the summary
THIN_RANGE = (0.3, 1.0)  # of tau: less stores repeats, and more throws samples away
# Stored draws cannot show an autocorrelation time below `thin`, so the first steps are all
# measured too: as many as this many draws span, within these limits.
UNTHINNED_DRAWS, UNTHINNED_STEPS = 128, (1024, 2048)
USUAL_STEPS, USUAL_RUNGS = 500, 8  # of a job that leaves them open, for choosing its device
WORTH_OVER_COMPILE = 3  # a job must outlast a device's compile this often, since speeds are guesses
LEAST_DEVICE_STEP_SECONDS = 1e-3  # below this, a device's own overheads would eat the gain

# --- Checks ---

MAX_RHAT = 1.01  # Vehtari et al. (2021)
WALKER_RHAT_MARGIN = 1.25  # over what sound walkers show; 32 of them must then be under 1.01
# An independent walker must move in so large a share of these draws, beside the median walker.
LEAST_MOVEMENT, WATCHED_DRAWS = 0.25, 256  # R-hat misses one that is stuck within the bulk
# Limits on noisy estimates widen with more parameters than this. Off: a million.
FEW_PARAMETERS = 10
BEYOND_CHANCE = 0.9  # the share of sound jobs in which no value's estimate strays further
TAUS_FOR_A_FREEDOM = 12  # autocorrelation times that give Geyer's estimate one degree of freedom
LEAST_FREEDOM = 7  # so that a short run, whose estimates are the noisiest, is not excused by it
SPENT_CORRELATION = 0.03  # of two neighbouring lags; below it, the later ones add little
SD_ERROR = 0.02  # a width that is 10% off is then five errors away
TAIL_ESS = 2000  # puts a hundred effective draws beyond each of the 5% and 95% quantiles
LEAST_DRAWS = 32  # stored; fewer give no usable autocorrelation
LEAST_TAUS = 10  # in a shorter chain, the autocorrelation time itself is not known
# Far from a Gaussian that time can keep growing for longer, so there the chain goes on while steps
# are cheap. Without that, a banana stops at a quarter of the steps, with larger errors.
SAFE_TAUS, SPARE_SECONDS = 100, 4.0
# Where a slow chain has a long tail, the part not visited yet is missing from the sd and from its
# error alike. With 2%, a bent arm's worst errors are three or four times as large.
SLOW_TAU, LONG_TAIL_KURTOSIS, LONG_TAIL_SD_ERROR = 20, 5, 0.008
AMPLE_ESS = 200_000  # by then that tail has been visited, and a sound job would be held back
HEAVY_SD = 0.6  # of the range from q16 to q84, where a Gaussian has 0.5: the draws show the tail
LEAST_ENTRIES = 20  # into each mode; with fewer, its share is mostly that of the start
# Allowed for in the floor that walkers' own means set under the MCSE. With no floor, walkers that
# hardly move pass for precise.
WALKER_NOISE = 1.5
THINNEST = 1e-11  # of the widest direction; rounding takes over a few digits further on
FARTHEST, WIDEST = 1e100, 1e15  # a size, and a ratio of sizes, that only runaway walkers reach
LAST_ULPS, NEAR_UNDERFLOW = 16, 1e-290  # so near a bound, draws pile up by rounding
# Rounding is measured at some draws. An error of this size in the log density is one of 10% in the
# density, and where this share of the draws have it, a wall may hide far more. Off: inf.
ROUNDING_NOISE, SPOILT_SHARE = 0.1, 0.01
JOSTLED_DRAWS = (8, 256)  # the least, unless the job has never summed those rows, and the most
JOSTLED_NUMBERS, JOSTLED_STEPS = 200_000, 5_000  # of NumPy's, which take a few milliseconds
EVALUATIONS_PER_JOSTLE = 4000  # NumPy is far slower, so that is about 2% of the job
JITTER = 1e-8  # of the largest variance: it leaves half of the digits
DIVERGENT_SHARE = 0.002  # of the steps; more withhold `converged`, and any get a warning. Off: 1.
POOR_ENERGY_MIXING, LEAST_ENERGY_MIXING = 0.3, 0.15  # E-BFMI that warns (as in Stan), and fails
DIVERGENT_DRAWS = 2**17  # listed at most, for exports: a megabyte of each checkpoint
DIVERGENT_POINTS, DIVERGENT_NUMBERS = 64, 2**20  # kept at most, to say where divergences begin
RANKED_SAMPLES = 2**15  # enough for R-hat and the tails' ESS, and quick to sort
# A job with `keep` stores a sample of all values, of over half this many points. That puts a 5%
# quantile within 0.05 sd. The bytes bound it further, but R-hat needs some draws of each walker.
SAMPLE_POINTS, SAMPLE_BYTES, LEAST_SAMPLE_DRAWS = 2**12, 2**30, 64
SAMPLE_WORTH = 0.5  # the ESS that the checks on ranks ask of that sample, for each of its points
GLIMPSED_SAMPLES = 2**13  # for the summary of a job that is still running
GLIMPSED_NUMBERS, LEAST_GLIMPSED_DRAWS = 2**21, 8  # over all values, and for an R-hat at all
CHECK_MARGIN = 1.06  # past the projected length, so that one more check is usually the last
NEAR_CHECK = 1.25  # a fixed check this close before that one would be wasted. Under 4 / 3.
RESOLVED_TAU = 3  # in stored draws; a shorter time is better measured on the unthinned steps
TAUS_TO_MEASURE_ONE = 20  # that those steps must span

# --- The evidence ---

# A mean of weights that rests on a few lucky draws is too low, and its error with it.
LEAST_OVERLAP, LEAST_WEIGHTS = 0.002, 200
LEAST_BRIDGE_WEIGHTS = 50  # a bridge's are bounded, so fewer will do
BRIDGE_DRAWS = (512, 16_384)  # on each side; the most give an error near 0.002 on a Gaussian
BRIDGE_SECONDS, BRIDGE_NUMBERS = 2.0, 2**22  # which set their number, for a costly or large model
MOST_BRIDGED_DIMENSIONS = 2048  # so many numbers then hold one draw for each dimension
BRIDGE_FITS = 3  # with several modes, since a fit moves draws from one to another
ROUGH_EVIDENCE = 0.05  # a bridge with a larger error gives way to better stepping stones
LEAST_EVIDENCE_ERROR = 1e-3  # on a Gaussian the bridge shows none, though its sums are rounded
EXACT_LOG_MASS = 1e-9  # weights of the prior's draws that differ by less are equal

# --- Giving up ---

LEAST_DRAWS_TO_GIVE_UP = 1024  # a shorter chain projects its length badly
# In stored samples for each effective one that is wanted: taken, and projected. A sound job needs
# fewer than ten.
PATIENCE, ALLOWANCE = 100, 1000
TIME_PATIENCE = 0.1  # of `max_seconds`, spent before a projection is believed
TIME_EXCESS = 10  # times `max_seconds`; projections often fall severalfold
STRIKES = 3  # a projection is noisy, so it must look hopeless at this many checks in a row

# --- Advice ---

FAR_FROM_CONVERGED = 3  # times the steps so far; nearer than this, extending is the cure
TROUBLED_STEPS = 64  # for each effective draw; sound jobs need up to about 40
ADVISED_MARGIN = 2  # over the projected steps, which are often half too few
MANY_DIMENSIONS = 40  # where ensemble moves are slow on any shape but a Gaussian
NAMED_PARAMETERS = 3  # as a cause; a longer list would hide the first
CLEARLY_ODD = 0.99  # the share of jobs in which chance singles out no parameter as divergent
LONG_TAIL_ESS = 40_000  # an sd that is still 2% uncertain then has a kurtosis over 60
WASTEFUL_TAU = 10  # in stored draws; past it, the advice names a larger `thin`
FUNNEL_CORRELATION = 0.5  # of ranks, between one parameter and the log density
NOTABLE_WIDENING = 0.1  # of an sd by a side mode: the error that counts as a wrong answer
COMPARED_MODES = 8  # the heaviest; one swapped pair is enough to show label switching
SAME_LIKELIHOOD = 0.2  # the data cannot tell the orders apart, though a prior may shift a peak
CLEARLY_APART, SAME_PLACE = 3, 0.5  # in sds, for components that have changed places

# Solvers: `rtol`, `atol` and `max_steps`. An error of 1e-6 is far below any measurement's. Absolute
# tolerances are tiny, since the units are the user's. The bounds on the steps are some hundred
# times the usual need, and so also bound how far the true work can exceed the counted.
SOLVER_DEFAULTS = {
    "ode": (1e-6, 1e-10, 10_000),
    "quad": (1e-8, 0, 1_000),
    "root": (1e-12, 1e-40, 500),
}
MOST_SOLVER_STEPS = 1_000_000
MOST_LOOP_STEPS = 10_000  # of a loop that parameters end; as for `ode`, and for the same reason
# Absurd values cost a solver a thousand times the usual, so the search keeps nearer to hand:
MOST_PRIOR_FALL = 100  # in one leap. Off: inf
SOLVER_REACH = 4  # of a line search, in each coordinate's size. Off: inf
SOLVER_DECADES = (0.3, 0.3, 1, 1, 2)  # in place of CANDIDATE_DECADES
# A step of this share of the gap between two draws is a third of an sd. If more of them than the
# second number fail, the edge of the failures is within about 2.7 sd: it cuts off 0.3% or more.
SOLVER_PROBE, CUT_SHARE = 0.25, 0.002

# --- Leave-one-out ---

LOO_BLOCK_NUMBERS = 2**22  # log densities held at once; smoothing them takes three times as much
LOO_SECONDS = 10.0  # past this, the draws are thinned
LEAST_LOO_DRAWS = 1000  # that thinning leaves; a k up to 0.67 is then reliable
MOST_LOO_SECONDS = 300  # with that many, or it is refused; clients wait twice as long
MOST_TRACED_VARIABLES = 30  # for each, the model may be built four more times
FEWEST_LOO_DRAWS = 100  # of a job; fewer have no tail to fit

# --- A likelihood on the user's side ---

MOST_OUTSIDE_DIMENSIONS = 100  # the proposal's dense fits need calls in proportion to their square

# The search.
THRIFTY_POOL = (192, 2048)  # candidates in the first round, doubling up to the second number
MOST_GIVEN = 64  # of the user's walkers, which is all that most scripts have
THRIFTY_CLIMBERS = 10  # in a round, from the best candidates and from any
SCOUTS = 6  # more, from odd candidates, which find a basin with 1% of the prior. Off: 0
ODD_FALL = 0.05  # in the logarithm of a fall in log density; round a Gaussian none is so odd
THRIFTY_ROUNDS, TEMPERED_ROUNDS = (1, 5), (4, 12)  # the least and most
ROUNDS_TO_TELL_MODES = 4  # of warm-up, by when the peaks along one ridge have been joined
MOST_EMPTY_POOLS = 8  # with no finite density, each a decade wider than the last
FIRST_AXES = 0.02  # of the candidates' spread, since a posterior is narrower than its prior
STENCIL_SDS = 1.4  # a fall of 1 in log density, which stands out from a solver's ripple. Off: 0.7
TRIED_LENGTHS = (0.1, 0.4, 1.0, 2.5)  # of Newton's step
GOOD_STEP = 0.5  # of the best length's gain, from which the full step is taken
CHEAP_STENCIL_DIMENSIONS = 4  # up to here, a wasted stencil costs less than a round trip
THRIFTY_CURVATURES = (1e-2, 1e8)  # an axis grows tenfold at most, and a cliff does not crush it
SCALED_CURVATURE = 1.4  # in its logarithm: each axis is within a factor of two of an sd
CLIFF = 1000.0  # times the other side's change: a fall that is a wall, as to -1e30. Off: inf
STEEPEST = 1e100  # a slope whose square is finite
LONGEST_BOUNDED_STEP = 2.0  # of a logit or logarithm; further out lies a plateau
THRIFTY_GAIN = 0.2  # in log density; warm-up finds the centre anyway
STALLED_ITERATIONS, HOPEFUL = 3, 10  # a climb ends that so many times their gain would not save
THRIFTY_ITERATIONS, LEADER_PATIENCE = 20, 4  # and two for each dimension; times that for the best
SAME_PEAK = 4.0  # a fall in log density, within which warm-up's proposals reach any other
EXPLAINED_FALL = 0.03  # a climber this close to a known peak's parabola is on its way there
OWN_ITERATIONS = 2  # by when a climber is well inside its own basin, and may join another
PATH_SHARES = (0.15, 0.4, 0.7)  # of the way to a higher one; a narrow mode's valley is near it
RIPPLE = 1.0  # a dip in log density that parts no two climbs, since any proposal crosses it

# Warm-up.
MOST_REGIONS = 16  # each needs its own points; with more heavy modes the search is incomplete
LIGHT_REGION = 20.0  # in log mass below the heaviest, which no error of an estimate makes up
LEARNING_ROUND = (256, 4096)  # calls; fewer would not be worth their round trip
ROUND_PER_TERM, ROUND_GROWTH = 2.5, 0.3  # of a quadratic; and of the calls so far
MOST_LEARNING_CALLS = (30_000, 100)  # the second for each squared dimension
FLATTENING, MOST_FLATTENING = 1.2, 3.0  # over the root of the dimensions; and in log density
LEARNING_EVEN_WEIGHT = 0.5  # a light mode needs as many points for its fit as a heavy one
FIT_POINTS_PER_DIMENSION = 10  # effective; with fewer, the weights are tempered
PROPOSAL_FREEDOM = 4  # heavier tails than a transformed bound's or a Gaussian's
EXPLORING_FREEDOM = 2  # in warm-up, so that some proposals get round the bend of a ridge. Off: 4
MOST_COMPONENTS, COMPONENT_POINTS = 16, 10  # in a region; effective points beyond its terms
MIXTURE_ITERATIONS = 10  # in a round; the next goes on from there
LEAST_COMPONENT_WEIGHT = 1e-4
MOST_EMPHASIS = 20.0  # in a fit, on a point that the last one left short of proposals. Off: 1
SURPRISE = 3.0  # in log density above a region's fit, from which a peak is news
LEAD_STAKE = 0.01  # of a variance, from which a point of the search is followed up. Off: inf
MOST_LEADS, LEAD_SHARE, LEAD_LENGTH = 4, 0.2, 0.25  # in a round; of its proposals; of the way out
TAIL_SHARES = (0.001, 0.03)  # of a variance, that lie beyond a tail's end and beyond its start
ABRUPT_TAIL = 0.85  # of the way to its end, where it starts to thin out; a Gaussian has 0.7. Off: 1
STILL_ROUNDS = 2  # of probes, in which an abrupt end must stay where it is
PROBE_SHARE, PROBE_SHAPE = 0.25, (0.7, 3.0)  # of a round; in a component's sds, along and across
SHARED_MASS = 0.02  # of the lighter of two regions, from which they are one mode
# The share of a variance that one point may hold, with distances cut at ten sds. Off: 10.
MOST_LEVERAGE, FARTHEST_LEVERAGE = 0.05, 100
# Warm-up weighs its cost against sampling to this ESS, since a goal must not change a chain.
PLANNED_ESS, BEST_EFFICIENCY = 2000, 0.8

# The surrogate, and its screen.
SURROGATE_TERMS = (1400, 170, 130)  # the most at degree 2, 3 and 4, whose fits take milliseconds
POINTS_PER_TERM = 1.5
SURROGATE_DEPTH = 2  # times one more than the root of the dimensions, below the bulk
EXACT_SURROGATE, ROUGH_SURROGATE = 0.1, 0.25  # errors that need no more terms, and more pieces
SURROGATE_TRUSTS = (0.0, 0.5, 1.0)
BYPASS_SHARE = 0.1  # of the calls, so no surrogate can make a weight more than ten times as large
SCREENED_MASS = 0.95  # of the posterior lies where the screen evens the weights out
LEAST_PASSING = 0.04  # of the tries, which bounds the server's own work
PILOT_TRIES, BLOCK_TRIES = 1024, 4096

# Sampling.
SAMPLING_BATCH = 8192  # points, which keeps a checkpoint small
WEIGHTS_ESS = 0.5  # of `target_ess`; a sound chain's weights have more than its draws. Off: 0
PROBED_FALL = 200.0  # of the log prior, far out; more rules a heavy tail out
USUAL_WARMUP_CALLS, USUAL_SCREENED_TAU = 800, 2.0  # for each dimension; these only show progress
