"""What to write for functions that NumPy, Stan or R have and the language lacks.

The nearest spelling would mislead here: `len` for `ln`, or `mean` for `median`.
"""

import re

import numpy as np
from scipy import special

from tilewalk_engine.common.faults import suggestion
from tilewalk_engine.model.catalogue import CALLABLE, DISTRIBUTIONS

_INSTEAD = {
    "ln": "`log(x)`",
    "log2": "`log(x) / log(2)`",
    "exp2": "`2**x`",
    "asin acos atan atan2": "`arcsin`, `arccos`, `arctan` or `arctan2`",
    "arctanh atanh": "`0.5 * (log1p(x) - log1p(-x))`",
    "arcsinh asinh": "`log(x + sqrt(x**2 + 1))`",
    "arccosh acosh": "`log(x + sqrt(x**2 - 1))`",
    "cumprod": "`exp(cumsum(log(x)))`",
    "fabs absolute": "`abs(x)`",
    "fmax fmin": "`maximum(a, b)` or `minimum(a, b)`",
    "pow power": "`x**y`",
    "square": "`x**2`",
    "hypot": "`sqrt(x**2 + y**2)`",
    "dot matmul dot_product inner": "`a @ b`",
    "inverse": "`inv(a)`",
    "chol cholesky_decompose": "`cholesky(a)`, which is the lower factor",
    "slogdet log_determinant": "`logdet(a)`",
    "matrix_exp": "`expm(a)`",
    "trace": "`sum(diag(a))`",
    "diag_pre_multiply": "`v[:, None] * a`",
    "quad_form_diag": "`a * outer(v, v)`",
    "lkj": "`lkj_corr(eta)`",
    "sign": "`(x > 0) - (x < 0)`",
    "round": "`floor(x + 0.5)`",
    "ceil": "`-floor(-x)`",
    "mod": "`x % y`",
    "var variance": "`std(x)**2`",
    "sd": "`std(x, ddof=1)`",
    "median": "the median as a number, or give it in the data",
    "array asarray c": "a list, `[a, b]`",
    "size length": "`len(x)`",
    "ifelse": "`where(condition, a, b)`",
    "inv_logit invlogit sigmoid plogis": "`expit(x)`",
    "lgamma": "`gammaln(x)`",
    "radians deg2rad": "`x * pi / 180`",
    "degrees rad2deg": "`x * 180 / pi`",
    "gauss gaussian": "`normal(mu, sigma)`",
    "chi2": "`chi_square(nu)`",
    "odeint solve_ivp ode_rk45 ode_bdf": "`ode(f, y0, t0, times)`, where `f` takes `(t, y)`",
    "integrate integrate_1d": "`quad(f, low, high)`",
    "brentq fsolve uniroot": "`root(f, low, high)`",
}
_BY_NAME = {name: form for names, form in _INSTEAD.items() for name in names.split()}
_STAN_SUFFIXES = {"lpdf": "logpdf", "lpmf": "logpdf", "lcdf": "logcdf", "lccdf": "logsf"}


def in_place_of(name: str) -> str:
    """Return a sentence that says what to write for an unknown function, or nothing."""
    stan = re.fullmatch(rf"(\w+)_({'|'.join(_STAN_SUFFIXES)})", name)
    if stan and stan[1] in DISTRIBUTIONS:
        return f" Write `{_STAN_SUFFIXES[stan[2]]}({stan[1]}(...), x)`."
    if name.endswith("_rng") and name[:-4] in DISTRIBUTIONS:
        return f" Write `draw({name[:-4]}(...))`."
    if form := _BY_NAME.get(name.lower()):
        return f" Write {form}."
    if name.startswith("half") and (whole := name[4:].lstrip("_")) in DISTRIBUTIONS:
        own = f"half{whole}(...)" if f"half{whole}" in DISTRIBUTIONS else ""
        return f" Write `{own or f'truncated({whole}(...), 0, inf)'}`."
    if name not in CALLABLE and name in (*dir(np), *dir(special)):
        return ""  # it is another function, and no slip of the hand
    return suggestion(name, CALLABLE)
