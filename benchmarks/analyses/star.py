"""A star's temperature, gravity and metallicity, from a grid of 20 x 20 x 10 model spectra."""

import numpy as np

from benchmarks.analyses.analysis import Analysis, Truth
from benchmarks.problems import Data

_PIXELS, _LINES, _NOISE = 1000, 60, 0.02

_STAN = """
functions {
  int cell(vector knots, real x) {
    int k = 1;
    while (k < size(knots) - 1 && knots[k + 1] <= x) k += 1;
    return k;
  }
}
data {
  int A; int B; int C; int P;
  vector[A] teffs; vector[B] loggs; vector[C] metals;
  array[A, B, C] vector[P] spectra;
  vector[P] wavelength; vector[P] flux; vector[P] error;
}
transformed data { vector[P] shift = (wavelength - mean(wavelength)) / 100; }
parameters {
  real<lower=teffs[1], upper=teffs[A]> teff;
  real<lower=loggs[1], upper=loggs[B]> logg;
  real<lower=metals[1], upper=metals[C]> metal;
  real<lower=0> scale; real tilt;
}
model {
  int i = cell(teffs, teff); int j = cell(loggs, logg); int k = cell(metals, metal);
  real u = (teff - teffs[i]) / (teffs[i + 1] - teffs[i]);
  real v = (logg - loggs[j]) / (loggs[j + 1] - loggs[j]);
  real w = (metal - metals[k]) / (metals[k + 1] - metals[k]);
  vector[P] spectrum =
      (1 - u) * (1 - v) * (1 - w) * spectra[i, j, k]
    + (1 - u) * (1 - v) * w * spectra[i, j, k + 1]
    + (1 - u) * v * (1 - w) * spectra[i, j + 1, k]
    + (1 - u) * v * w * spectra[i, j + 1, k + 1]
    + u * (1 - v) * (1 - w) * spectra[i + 1, j, k]
    + u * (1 - v) * w * spectra[i + 1, j, k + 1]
    + u * v * (1 - w) * spectra[i + 1, j + 1, k]
    + u * v * w * spectra[i + 1, j + 1, k + 1];
  scale ~ lognormal(0, 1); tilt ~ std_normal();
  flux ~ normal(scale * (1 + tilt * shift) .* spectrum, error);
}"""


def _simulate(generator: np.random.Generator) -> tuple[Data, Truth]:
    wavelength = np.linspace(5000, 5200, _PIXELS)
    centres, strengths = generator.uniform(5000, 5200, _LINES), generator.normal(-1, 0.7, _LINES)
    excitation, pressure = generator.normal(size=(2, _LINES))

    def spectrum(teff, logg, metal):
        """Lines whose depths depend on all three, and whose widths grow with the gravity."""
        widths = 0.4 * 1.3 ** (logg - 3)
        shapes = 1 / (1 + ((wavelength - centres[:, None]) / widths) ** 2)
        logs = strengths + 4 * excitation * (5500 / teff - 1) + 0.2 * pressure * (logg - 3) + metal
        return np.exp(-np.exp(logs) @ shapes)

    teffs, loggs = np.geomspace(3500, 8000, 20), np.linspace(0.5, 5.25, 20)
    metals = np.array([-3, -2.5, -2, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5])
    planes = [spectrum(teffs[:, None, None], logg, metals[:, None]) for logg in loggs]
    truth = {"teff": 5720, "logg": 4.4, "metal": -0.1, "scale": 1.3, "tilt": 0.05}
    continuum = truth["scale"] * (1 + truth["tilt"] * (wavelength - wavelength.mean()) / 100)
    flux = continuum * spectrum(truth["teff"], truth["logg"], truth["metal"])
    return {
        "teffs": teffs,
        "loggs": loggs,
        "metals": metals,
        "spectra": np.stack(planes, axis=1).round(5),
        "wavelength": wavelength,
        "flux": generator.normal(flux, _NOISE),
        "error": np.full(_PIXELS, _NOISE),
    }, truth


def _stan_data(data: Data) -> Data:
    return dict(zip("ABCP", data["spectra"].shape, strict=True)) | data


ANALYSIS = Analysis("star", "A star from a grid of spectra", _simulate, _STAN, _stan_data)
