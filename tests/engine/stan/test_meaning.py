"""What Stan's statements and functions mean, and how a program's faults are told."""

import math

import numpy as np
import pytest
from scipy import linalg, special, stats
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.drawing import KEY, keys
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.hierarchy import levels_of
from tilewalk_engine.run.plan import make_plan
from tilewalk_engine.run.settings import SamplerSettings

from benchmarks.regressions import regression
from tests.engine.fitting import assert_right, finish
from tests.engine.stan.programs import DATA, PROGRAMS, compiled, program, target, values

A, S = 0.3, 1.0
B = np.array([0.5, -1.2, 0.9, 0.1, 2.0, -0.4, 1.4, 0.7])
POINT = np.r_[A, B, 0][:, None]
X, Y = np.array(DATA["x"]), np.array(DATA["y"])
M = B[:6].reshape(2, 3, order="F")
C = M.T @ M + np.eye(3)
_MATRICES = "matrix[2, 3] M = to_matrix(b[:6], 2, 3); matrix[3, 3] C = add_diag(M' * M, 1);"


def added(text, point=POINT, **others):
    return (target(compiled(program(text, **others)), point) - target(compiled(program()), point))[
        0
    ]


EXPRESSIONS = {
    "1 / 2 * 3.0 + -7 %/% 2 + -7 % 3": -4,
    "(a > 0 ? 1 : 2.0) / 2": 0.5,
    "-2 ^ 2 + 2 ^ -1 ^ 2 + 2 ^ 3 ^ 2": 508.5,
    "(N > 99 && x[99] > 0) + (1 || 1 %/% 0)": 1,
    "round(-2.5) + trunc(-1.7) + fmod(-7 * a, 1) + step(0)": -3.1,
    "to_vector(M)[2] + M[{2, 1}, {3, 3}][1, 2] + sum(b[3:2])": B[1] + M[1, 2],
    "sd(b) + quantile(b, a) + norm1(b)": B.std(ddof=1) + np.quantile(B, A) + abs(B).sum(),
    "inv_Phi(a) + std_normal_log_qf(-900 * a)": special.ndtri(A) + special.ndtri_exp(-270),
    "inc_beta(2, 3, a) + gamma_q(2, a)": special.betainc(2, 3, A) + special.gammaincc(2, A),
    "log_mix([a, 1 - a], b[:2])": special.logsumexp(B[:2], b=[A, 1 - A]),
    "determinant(C) + trace(matrix_power(C, 3))": linalg.det(C) + np.trace(C @ C @ C),
    "chol2inv(cholesky_decompose(C))[1, 2] + (b[:3]' / C)[1]": linalg.inv(C)[0, 1]
    + linalg.solve(C, B[:3])[0],
    "generalized_inverse(M)[3, 1] + matrix_exp(C)[1, 2]": linalg.pinv(M)[2, 0]
    + linalg.expm(C)[0, 1],
    "eigenvalues_sym(C)[2] + abs(eigenvectors_sym(C)[1, 3])": linalg.eigvalsh(C)[1]
    + abs(linalg.eigh(C)[1][0, 2]),
    "qr_thin_R(to_matrix(x, 8, 3))[1, 1]": linalg.norm(X[:8]),
    "gp_exp_quad_cov({b[:2], b[3:4]}, 2, {a, 3})[1, 2]": 4
    * np.exp(-0.5 * (((B[:2] - B[2:4]) / [A, 3]) ** 2).sum()),
    "csr_matrix_times_vector(2, 3, b[:3], {1, 3, 2}, {1, 3, 4}, b[4:6])[1]": B[:2] @ B[[3, 5]],
    "normal_lccdf(y | a, s) + categorical_logit_lpmf(2 | b)": stats.norm.logsf(Y, A).sum()
    + special.log_softmax(B)[1],
    "von_mises_cdf(1 | a, 2)": stats.vonmises.cdf([-math.pi, 1], 2, A) @ [-1, 1],
    "hmm_marginal(M, [[a, 1 - a], [0.5, 0.5]], [1, 0]')": np.log(
        np.exp(M[0, 0])
        * (np.array([A, 1 - A]) * np.exp(M[:, 1]))
        @ np.array([[A, 1 - A], [0.5, 0.5]])
        @ np.exp(M[:, 2])
    ),
    "ode_rk45_tol(decay, b, 0, {1, 2}, 1e-11, 1e-12, 9999, a)[2, 3]": B[2] * math.exp(-2 * A),
    "integrate_1d(wave, 0, 1, {a}, {0.0}, {0})": math.sin(A) / A,
    "sum(map_rect(shard, b, {b[:1], b[2:2]}, {{1.0}, {2.0}}, {{3}, {4}}))": B[0] * B[2]
    + 2 * B[1] * B[3],
}
_CALLBACKS = """vector decay(real t, vector y, real rate) { return -rate * y; }
real wave(real x, real xc, array[] real p, array[] real r, array[] int i) { return cos(p[1] * x); }
vector shard(vector v, vector own, array[] real r, array[] int i) { return own * r[1] * v[i[1]]; }
"""


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_an_expression_has_stans_value(text):
    model = compiled(program(functions=_CALLBACKS, generated=f"{_MATRICES} real z = {text};"))
    assert values(model, POINT)["z"][0] == pytest.approx(EXPRESSIONS[text], rel=1e-9)


def test_exits_that_parameters_decide():
    totals = np.cumsum(abs(X))
    whole = target(compiled(PROGRAMS["exit on parameters"]), POINT)
    assert whole - target(compiled(program()), POINT) == pytest.approx(-totals[totals > 6][0])
    first = "real first(vector v, real t) { for (e in v) if (e > t) return e; return 0; }"
    assert added("target += first(b, 1) + first(b, 9);", functions=first) == pytest.approx(2)


def test_the_older_syntax():
    text = """# a comment
    functions { real own_log(real[] v, real m) { return normal_log(v, m, 1); } }
    data { int N; real y[N]; } parameters { real m[2]; }
    model { real d; d <- m[1]; if (d<-1) d <- -d; y ~ own(d); increment_log_prob(-m[2]^2); }"""
    found = target(compiled(text), np.array([[-2.0], [3]]))[0]
    assert found == pytest.approx(stats.norm.logpdf(Y, 2).sum() - 9)


@pytest.mark.parametrize(
    ("text", "rejects"),
    [
        ("target += log_mix(0.5, normal_lpdf(1 | 0, b[2]), 0);", True),
        ('if (a > 0) reject("no");', True),
        ("if (a > 0) target += x[99];", True),
        ("if (a < 0) target += x[99] + normal_lpdf(1 | 0, b[2]);", False),
        ("for (n in 1:G) if (b[n] > 0) target += log1m(-b[n]) + normal_lpdf(1 | 0, b[n]);", False),
        ("target += lognormal_lccdf(b[2] | 0, 1);", True),
        ("target += lbeta(b[2], 1);", True),
        ("int i = 1; while (b[i] < 3) i += 1;", True),
        ("int i = 1; if (a < 0) while (b[i] < 3) i += 1;", False),
        ("target += log_mix(0.5, uniform_lpdf(a | 1, 2), 0);", False),
    ],
)
def test_a_domain_error_rejects_the_point_unless_its_branch_is_not_taken(text, rejects):
    assert np.isnan(added(text)) == rejects


def test_a_failure_makes_all_generated_quantities_nan_and_no_others():
    text = program(
        transformed="real t = a; real unset;", generated="real u = a; real<lower=0> v = a;"
    )
    found = values(compiled(text), np.hstack([POINT, -POINT]))
    np.testing.assert_equal(
        [found[n] for n in ("t", "u", "v")], [[A, -A], [A, np.nan], [A, np.nan]]
    )
    assert np.isnan(found["unset"]).all()


def test_random_quantities_have_their_distributions_even_from_rejection_sampling():
    generated = """real half = normal_rng(a, s); while (half < 0) half = normal_rng(a, s);
    int c = categorical_rng([0.2, 0.5, 0.3]'); int n = 0;
    for (i in 1:poisson_rng(4)) n += bernoulli_rng(a);"""
    model, count = compiled(program(generated=generated)), 4000
    given = {model.position: np.tile(POINT, count), KEY: keys(1, 0, range(count))}
    half, c, n = evaluate([quantity.value for quantity in model.derived], given)
    assert stats.kstest(half, stats.truncnorm(-A, np.inf, A).cdf).pvalue > 1e-3
    assert np.bincount(c.astype(int)) / count == pytest.approx([0, 0.2, 0.5, 0.3], abs=0.03)
    assert [n.mean(), n.var()] == pytest.approx([4 * A] * 2, abs=0.12)


def test_brms_terms_are_seen_as_priors_and_a_likelihood():
    problem = regression("gaussian")
    model = compiled(problem.model, problem.data)
    told = {term.text: term.is_prior for term in model.terms if term.text}
    assert told == dict.fromkeys(told, True) | {"Y": False}
    assert {"Intercept", "sd_1", "to_vector(z_1)"} < told.keys()
    assert model.unclear_line is None
    assert model.value_names[:2] == ["b[1]", "b[2]"]
    centred = "parameters { real<lower=0> s; vector[3] u; } model { s ~ exponential(1); "
    centred += "for (j in 1:3) target += normal_lpdf(u[j] | 0, s); }"
    assert [level.parameter.name for level in levels_of(compiled(centred))] == ["u"]


def test_a_prior_that_cannot_be_told_from_the_likelihood_is_not_sampled():
    with pytest.raises(Refusal, match="line 5 may belong to the prior"):
        make_plan(
            compiled(program("target += -a^4;")), SamplerSettings(seed=1, prior_only=True), Limits()
        )


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("print(a, target());", ["print_ignored"]),
        ("if (a > 0) y ~ normal(a, s);", ["constants_kept"]),
        ("target += log_mix(0.5, normal_lupdf(a | 0, 1), 0);", ["constants_kept"]),
        ("if (a > 0) y ~ normal(a, s); else y ~ normal(-a, s);", []),
    ],
)
def test_warnings(text, codes):
    assert [warning.code for warning in compiled(program(text)).warnings] == codes


@pytest.mark.parametrize(
    ("text", "line", "column", "words"),
    [
        (program("y ~ normal(a, s)\nb ~ normal(0, 1);"), 5, 17, "`;`"),
        (program("y ~ normall(a, s);"), 5, 5, "Did you mean `normal`"),
        (program("target += b * b;"), 5, 13, "write `.*`"),
        (program("a = 1;"), 5, 1, "is fixed here"),
        (program("real z = normal_rng(0, 1);"), 5, 10, "only in `transformed data`"),
        (program("y ~ normal(b, s);"), 5, 5, "24 and 8"),
        (program("for (n in 1:N) y[n] ~ normal(b[k[n]], s);"), 5, 30, "from 1 to 8, but it is 0"),
        (program("y ~ lognormal(a, s);"), 5, 5, "element [1] is -2.7"),
        (program("complex z;"), 5, 1, "complex numbers"),
        (program("target += fft(b);"), 5, 11, "Stan's `fft`"),
        (program("while (a > 0) target += 1;"), 5, 1, "does not change its test"),
        (program("target += sum(b[1:(1 + (a > 0))]);"), 5, 15, "length that depends on parameters"),
        (program("target += (a, s).3;"), 5, 11, "has no member `.3`"),
        (program("\nwhile (1) { }"), 6, 1, "never end"),
        (program("matrix[100000, 100000] M;"), 5, 24, "TILEWALK_MAX_ELEMENTS"),
        (program(f"target += {'(' * 60}a{')' * 60};"), 5, 60, "TILEWALK_MAX_NESTING"),
        (program(data="\nreal<lower=0> z = -1;"), 3, 15, "at least 0, but it is -1"),
        (program(data='\nreject("N is ", N);'), 3, 1, "N is 24"),
        ("#include other.stan", 1, 1, "no files to include"),
    ],
)
def test_a_fault_is_told_at_its_place(text, line, column, words):
    with pytest.raises(Refusal) as refusal:
        compiled(text, limits=Limits(max_elements=500_000))
    (fault,) = refusal.value.faults
    assert words in fault.message
    assert (fault.line, fault.column) == (line, column)


def test_data_is_checked_against_its_declarations():
    text = """data { real<lower=0> lambda; array[2] int k; vector[3] v; simplex[2] p; real absent;
    array[2] real fine; array[0, 3] int empty; } parameters { real<lower=0, upper=1> a; }"""
    data = {"lambda": -1, "k": [1, 2.5], "v": [1, 2], "p": [0.5, 0.6], "fine": ["Inf", "NaN"]}
    with pytest.raises(Refusal) as refusal:
        compiled(text, data)
    assert [f.location[1] for f in refusal.value.faults] == ["lambda", "k", "v", "p", "absent"]


@pytest.mark.long
def test_a_jacobian_counts_and_rejections_are_told():
    text = """parameters { real u; real v; } transformed parameters { real r = exp(u);
    jacobian += u; real<lower=0> w = v; } model { r ~ gamma(4, 2); v ~ normal(0, 1); }"""
    model = compiled(text)
    result = finish(model, make_plan(model, SamplerSettings(seed=1), Limits()))
    half = stats.halfnorm()
    assert_right(result, {"r": (2, 1), "w": (half.mean(), half.std())})
    assert "line 2 fails (`w` must be at least 0)" in result.warnings["nan_density"]
