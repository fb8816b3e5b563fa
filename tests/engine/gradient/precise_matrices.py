"""Linear algebra and the distributions of vectors and matrices, in mpmath."""

import mpmath as mp
import numpy as np


def _matrix(x):
    return mp.matrix(np.asarray(x).tolist())


def _array(x):
    return np.array(x.tolist())


def _each(function):
    """Over a stack of matrices."""

    def apply(a):
        return function(a) if a.ndim == 2 else np.array([apply(each) for each in a])

    return apply


inv = _each(lambda a: _array(_matrix(a) ** -1))
det = _each(lambda a: mp.det(_matrix(a)))
logdet = _each(lambda a: mp.log(abs(det(a))))
cholesky = _each(lambda a: _array(mp.cholesky(_matrix(a))))


def _solve_triangular(a, b, lower=None):
    return inv(a if lower is None else np.tril(a) if lower else np.triu(a)) @ b


def _distances(x, mean, cov):
    residuals = x - mean
    return np.sum(residuals @ inv(cov) * residuals, axis=-1)


def _multi_normal(mean, cov):
    return lambda x: -(_distances(x, mean, cov) + logdet(2 * mp.pi * cov)) / 2


def _multi_student_t(nu, mean, cov):
    power = (nu + len(cov)) / 2
    peak = mp.loggamma(power) - mp.loggamma(nu / 2) - logdet(nu * mp.pi * cov) / 2
    return lambda x: peak - power * np.frompyfunc(mp.log1p, 1, 1)(_distances(x, mean, cov) / nu)


def _wishart(nu, scale):
    size = len(scale)
    gammas = sum(mp.loggamma((nu - k) / 2) + k * mp.log(mp.pi) / 2 for k in range(size))
    return lambda x: (
        ((nu - size - 1) * logdet(x) - np.trace(inv(scale) @ x) - nu * logdet(2 * scale)) / 2
        - gammas
    )


def _inv_wishart(nu, scale):
    return lambda x: _wishart(nu, inv(scale))(inv(x)) - (len(x) + 1) * logdet(x)


def _lkj(eta):
    def log_density(x):
        shapes = [(k, eta + mp.mpf(k - 1) / 2) for k in range(1, len(x))]
        total = sum(k * mp.log(2 ** (2 * b - 1) * mp.beta(b, b)) for k, b in shapes)
        return (eta - 1) * logdet(x) - total

    return log_density


def _of_factor(log_density, is_correlation):
    def of_factor(x):
        powers = len(x) - is_correlation - np.arange(len(x))
        jacobian = np.prod(np.diag(x) ** powers) * 2 ** (0 if is_correlation else len(x))
        return log_density(x @ x.T) + mp.log(jacobian)

    return of_factor


NAMES = {
    **{"inv": inv, "det": det, "logdet": logdet, "cholesky": cholesky, "outer": np.outer},
    "solve": lambda a, b: inv(a) @ b,
    "solve_triangular": _solve_triangular,
    "expm": _each(lambda a: _array(mp.expm(_matrix(a)))),
    "multi_normal": _multi_normal,
    "multi_normal_cholesky": lambda mean, f: _multi_normal(mean, f @ f.T),
    "multi_normal_prec": lambda mean, precision: _multi_normal(mean, inv(precision)),
    "multi_student_t": _multi_student_t,
    "multi_student_t_cholesky": lambda nu, mean, f: _multi_student_t(nu, mean, f @ f.T),
    "wishart": _wishart,
    "inv_wishart": _inv_wishart,
    "wishart_cholesky": lambda nu, f: _of_factor(_wishart(nu, f @ f.T), False),
    "inv_wishart_cholesky": lambda nu, f: _of_factor(_inv_wishart(nu, f @ f.T), False),
    "lkj_corr": _lkj,
    "lkj_corr_cholesky": lambda eta: _of_factor(_lkj(eta), True),
}
