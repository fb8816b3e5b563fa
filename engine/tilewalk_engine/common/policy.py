"""The tuning constants of search, warm-up, sampling and checks, each with its reason.

Read them as `policy.NAME`, so that an experiment can change one. Seconds here are counted work
(`graph.work.PER_SECOND` each), never the clock, unless they say so. A comment that ends in
"Off: ..." marks a safeguard, and gives the value that turns it off.
"""

from typing import Final

# --- Search ---


# --- Defaults ---

DEFAULT_TARGET_ESS: Final = 4000  # puts a mean's Monte Carlo error at 1.6% of the sd
