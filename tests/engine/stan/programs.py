"""Stan programs that between them use each kind of statement, and the means to evaluate one."""

import numpy as np
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.languages.stan.compiler import compile_stan
from tilewalk_engine.model.data import read_data

_GENERATOR = np.random.default_rng(1)
_SIZES = [3, 0, 5, 1, 2, 4, 3, 6]
DATA = {
    "N": 24,
    "G": 8,
    "x": _GENERATOR.normal(size=24).tolist(),
    "y": _GENERATOR.normal(size=24).tolist(),
    "k": _GENERATOR.integers(0, 4, 24).tolist(),
    "g": _GENERATOR.integers(1, 9, 24).tolist(),
    "sizes": _SIZES,
}
DECLARED = """data { int N; int G; vector[N] x; vector[N] y; array[N] int k; array[N] int g;
array[G] int sizes; }"""


def compiled(text, data=None, limits=None):
    limits = limits or Limits()
    return compile_stan(text, read_data(DATA if data is None else data, limits), limits)


def program(model="", *, functions="", data="", transformed="", generated=""):
    """Its parameters are `a`, `b[G]` and `s`, which is positive."""
    return f"""functions {{ {functions} }} {DECLARED} transformed data {{ {data} }}
parameters {{ real a; vector[G] b; real<lower=0> s; }} transformed parameters {{ {transformed} }}
model {{ a ~ normal(0, 1); b ~ normal(0, 1); s ~ exponential(1);
{model} }} generated quantities {{ {generated} }}"""


def points(model, count=6):
    return np.random.default_rng(2).normal(size=(model.dimensions, count))


def target(model, positions):
    return sum(evaluate([term.total for term in model.terms], {model.position: positions}))


def values(model, positions):
    found = evaluate([model.values], {model.position: positions})[0]
    return dict(zip(model.value_names, found, strict=True))


PROGRAMS = {
    "condition on data": program(
        "for (n in 1:N) { if (k[n] == 0) y[n] ~ normal(a, s); else if (k[n] == 1 && x[n] > 0) "
        "target += -square(y[n] - b[k[n]]); else y[n] ~ student_t(3, b[k[n]] * x[n], s); }"
    ),
    "guarded index": program("for (n in 1:N) if (n > 1 && x[n - 1] > 0) y[n] ~ normal(a, s);"),
    "condition on parameters": program(
        "for (n in 1:N) { real m; if (a * x[n] > 0) m = sqrt(a * x[n]); else m = b[g[n]]; "
        "if (m > y[n]) target += normal_lpdf(y[n] | m, s); else target += m < 0 ? m : -m; }"
    ),
    "group effects": program(
        "vector[N] mu = rep_vector(a, N); for (n in 1:N) mu[n] += b[g[n]] * x[n]; "
        "for (n in 1:N) mu[n] = tanh(mu[n]); target += normal_lpdf(y | mu, s);"
    ),
    "temporaries from outside": program(
        "real m; real t; int j; for (n in 1:N) { if (k[n] > 1) j = 2; else j = g[n]; t = 0; "
        "for (i in 1:k[n]) t += b[i] * i; m = t + b[j]; y[n] ~ normal(m, s); } target += m - t;"
    ),
    "sums by group": program(
        "vector[G] t = b; for (n in 1:N) t[g[n]] = t[g[n]] + a * x[n] - s; t ~ normal(0, 9);"
    ),
    "overwrites": program(
        "vector[G] t = b; for (n in 1:N) { t[g[n]] = a * x[n]; t[k[n] + 1] = s * n; "
        "target += -square(t[2] + t[g[N + 1 - n]]) / 100; } t ~ normal(0, 9);"
    ),
    "recurrence": program(
        "vector[N] e; e[1] = y[1]; for (n in 2:N) e[n] = y[n] - a * x[n] - 0.5 * tanh(e[n - 1]); "
        "e ~ normal(0, s);"
    ),
    "learning": program(
        "for (j in 1:G) { vector[4] q = rep_vector(0, 4); for (n in 1:sizes[j]) { "
        "k[n] + 1 ~ categorical_logit(s * q); if (x[n] > -0.5) q[k[n] + 1] += "
        "inv_logit(b[j]) * (y[n] - q[k[n] + 1]); } }"
    ),
    "ragged groups": program(
        "int first = 1; for (j in 1:G) { segment(y, first, sizes[j]) ~ normal(b[j], s); "
        "first += sizes[j]; }"
    ),
    "ragged locals": program(
        "for (n in 1:N) { vector[k[n] + 1] v = b[1:(k[n] + 1)] * x[n]; "
        "target += log_softmax(v)[1] + last(cumulative_sum(v)); }",
        functions="real last(vector v) { return v[rows(v)]; }",
    ),
    "convolution": program(
        "vector[N] m; m[1] = s; for (n in 2:N) m[n] = a + dot_product(head(m, n - 1), "
        "tail(x, n - 1)) / n; y ~ normal(m, 2);"
    ),
    "growing sums": program("for (n in 1:N) y[n] ~ normal(a * sum(x[1:n]) + sum(b[:k[n]]), s);"),
    "reaction times": program("abs(y) + 0.3 ~ wiener(1 + s, 0.2, inv_logit(a), b[g]);"),
    "reversed ranges": program(
        "for (n in 2:N) target += -square(x[2:n]' * reverse(y[:(n - 1)]) * a) / 100 "
        "- dot_self(b[g[n:]] - s);"
    ),
    "counter": program(
        "vector[N] m = rep_vector(0, N); int c = 0; for (n in 1:N) if (k[n] > 0) { c += 1; "
        "m[c] = b[k[n]]; y[c] ~ normal(a * x[n], s); } m ~ normal(0, c);"
    ),
    "exits": program(
        "for (n in 1:N) { if (k[n] == 0) continue; for (i in 1:6) { if (i > k[n]) break; "
        "if (b[i] > 1) continue; target += -square(b[i] * x[n]); } if (n == 20) break; }"
    ),
    "exit on parameters": program(
        "real t = 0; for (n in 1:N) { t += s * abs(x[n]); if (t > 6) break; } target += -t;"
    ),
    "returns": program(
        "for (n in 1:N) { k[n] ~ inflated(exp(b[g[n]]), inv_logit(a)); target += huber(y[n] - a) "
        "+ first(b, x[n]); }",
        functions="""real inflated_lpmf(int k, real rate, real p) { if (k == 0) return log_mix(p, 0,
            poisson_lpmf(0 | rate)); return log1m(p) + poisson_lpmf(k | rate); }
            real huber(real r) { if (abs(r) < 1) { return -r^2 / 2; } return 0.5 - abs(r); }
            real first(vector v, real t) { for (e in v) if (e > t) return e; return 0; }""",
    ),
    "recursion and overloads": program(
        "target += -square(raised(a, 3)) + raised(2, 2) * s * -1; prior_lp(b);",
        functions="""real raised(real x, int n) { return n == 0 ? 1 : x * raised(x, n - 1); }
            int raised(int x, int n) { return x + n; }
            void prior_lp(vector v) { v ~ cauchy(0, 1); }""",
    ),
    "while": program(
        "for (n in 1:N) { int left = k[n] + g[n]; real m = a; while (left > 0) { m = m / 2 + "
        "b[left % G + 1]; left = left %/% 2; } y[n] ~ normal(m + steps, s); }",
        data="int steps = 0; int m0 = 27; while (1) { if (m0 == 1) break; "
        "m0 = m0 % 2 ? 3 * m0 + 1 : m0 %/% 2; steps += 1; } steps = steps % 7;",
    ),
    "indexing": program(
        "matrix[3, 4] M = rep_matrix(a, 3, 4); array[2] vector[G] A = {b, -b}; "
        "M[2:3, {4, 1}] = to_matrix(b[1:4], 2, 2); M[1] = b[5:]'; A[2, 2:3] = M[:2, 1]; "
        "A[1][{1, 2}] = A[1][{2, 1}]; M[, 2] .*= A[2][1:3]; "
        "target += -dot_self(to_vector(M) .* y[1:12]) - square(A[:, 1][1]) - sum(A[1, 3:2]);"
    ),
    "truncation": program(
        "for (n in 1:N) { abs(y[n]) ~ normal(a, s) T[0, ]; k[n] + 1 ~ poisson(s) T[1, 9]; "
        "abs(x[n]) ~ own(s) T[0, 9]; x[n] ~ von_mises(a, s) T[-3, 3]; } y ~ normal(a, s) T[-5, 5];",
        functions="real own_lpdf(real y, real r) { return log(r) - r * y; } "
        "real own_lcdf(real y, real r) { return log1m_exp(-r * (y + 0.1)); } "
        "real own_lccdf(real y, real r) { return -r * (y + 0.1); }",
    ),
    "mixture": program(
        "for (n in 1:N) { vector[G] each = log_softmax(b); for (j in 1:G) each[j] += "
        "normal_lpdf(y[n] | a * j, s); target += log_sum_exp(each); }"
    ),
    "index from parameters": program(
        "array[2] int at = {a > 0 ? 2 : 5, 1 + (s > 1)}; vector[G] t = b; t[at[1]] = s; "
        "for (n in 1:N) y[n] ~ normal(t[b[g[n]] > 0 ? at[1] : k[n] + 1] + sum(b[at]), s);"
    ),
    "rejections": program(
        'if (a > 1) reject("a is ", a); target += log_mix(0.5, normal_lpdf(1 | 0, b[1] + 1), 0); '
        "for (n in 1:N) if (b[2] > 0) target += normal_lpdf(y[n] | 0, b[2]);",
        transformed="real<upper=4> t = s;",
    ),
    "partial sums": program(
        "target += reduce_sum(part_lpmf, k, 1, x, a);",
        functions="real part_lpmf(array[] int k, int start, int end, vector x, real a) "
        "{ return poisson_log_lpmf(k | a * x[start:end]); }",
    ),
    "repeated places": program(
        "vector[G] t = b; for (n in 1:N) t[{g[n], k[n] + 1}] += [a, s]' * x[n]; t ~ normal(0, 9);"
    ),
    "tuples": program(
        "array[N] tuple(real, tuple(int, vector[2])) t; tuple(real, real) p = (a, s); real m; "
        "for (n in 1:N) { t[n] = (x[n], (k[n], b[:2])); t[n].2.2[1] += a; p = (p.2, tanh(p.1)); } "
        "for (e in t[3:]) { (m, p.1) = e.1 > a ? moments(e.2.2) : (0, 1); target += sin(m * e.2.1);"
        "} target += product(moments(b)) * moments(b).1 + p.1 + size(append_array(t, {t[1]}));",
        functions="real product(tuple(real, real) p) { return p.1 * p.2; } tuple(real, real) "
        "moments(vector v) { if (v[1] > 1) return (1, 2); return (mean(v), sd(v)); }",
    ),
    "while on parameters": program(
        "for (n in 1:N) if (b[g[n]] > -0.5) y[n] ~ normal(cube_root(exp(a * x[n])), s); int i = 1; "
        "while (i < G && b[i] < s) { target += cos(b[i] * a); i += 1; } target += b[i];",
        functions="real cube_root(real c) { real r = 1; while (1) { real change = (r^3 - c) / "
        "(3 * r^2); r -= change; if (abs(change) < 1e-13 * r) return r; } return 0; }",
    ),
    "limit from parameters": program(
        "real t = 0; for (n in 1:N) for (i in 1:(1 + (a > x[n]) + 2 * (s > 1))) { "
        "if (b[i] > 1) break; t += b[i] * y[n]; } target += sin(t);"
    ),
    "generated": program(
        generated="""vector[N] log_lik; array[N] int above; real unset; int best = 1;
        array[G] int order = sort_indices_desc(b); matrix[2, 2] M = diag_matrix([a, s]');
        for (n in 1:N) { log_lik[n] = normal_lpdf(y[n] | b[g[n]], s); above[n] = y[n] > a; }
        for (j in 2:G) if (b[j] > b[best]) best = j; real top = b[best] + sum(above) %/% 2;"""
    ),
}
