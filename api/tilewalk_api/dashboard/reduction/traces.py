"""A few walkers of each value, and the band that holds most of all the walkers."""

from typing import Any

import numpy as np
from tilewalk_engine.common.chain import Chain

from tilewalk_api.dashboard.reduction.digits import (
    offset_of,
    plottable,
    rows_within,
    shortened,
    spread,
)

_ROWS = 256
_NUMBERS_READ = 2**21
_NUMBERS_SENT = 9000
_WALKERS = 4
_BAND = (0.05, 0.95)


def traces(
    chain: Chain, all_walkers: int, columns: list[int], thin: int, stride: int = 1
) -> dict[str, Any]:
    count = max(len(columns), 1)
    most = min(_ROWS, _NUMBERS_READ // (all_walkers * count), _NUMBERS_SENT // (6 * count))
    rows = rows_within(len(chain), max(most, 8))
    # Walkers are stored ensemble by ensemble, so these come from different ensembles.
    walkers = [all_walkers * place // _WALKERS for place in range(_WALKERS)]
    values = []
    for column in columns:
        draws = plottable(chain.read(rows, slice(column, column + 1))).reshape(
            len(rows), all_walkers
        )
        draws -= (offset := offset_of(draws[:, walkers]))
        low, high = np.quantile(draws, _BAND, axis=1, method="nearest")
        width = spread(draws[:, walkers]) * 10
        paths = [shortened(draws[:, walker], width) for walker in walkers]
        band = {"low": shortened(low, width), "high": shortened(high, width)}
        values.append(band | {"walkers": paths, "offset": offset})
    steps = [(row * stride + 1) * thin for row in rows]
    return {"steps": steps, "walkers": walkers, "all_walkers": all_walkers, "values": values}
