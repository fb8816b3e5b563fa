"""A table of many jobs with one row for each, as a catalogue has."""

from itertools import groupby
from typing import Any

from tilewalk.errors import Json

_OF_VALUE = ("mean", "sd", "mcse", "q05", "q16", "q50", "q84", "q95", "ess", "rhat", "tau", "best")


def widened(table: Json) -> Json:
    """From the summaries' row for each job and value, to columns such as `m_q50`."""
    own = [name for name in table["columns"] if name not in (*_OF_VALUE, "parameter", "label")]
    columns: dict[str, Any] = dict.fromkeys(own)
    rows = []
    for _, of_job in groupby(table["rows"], lambda row: (row["job"], row["name"])):
        wide: Json = {}
        for row in of_job:
            wide = wide or {name: row[name] for name in own}
            if name := row["parameter"]:
                # By label, since the same position may be another group in another job's data.
                name = f"{name.partition('[')[0]}[{row['label']}]" if row["label"] else name
                wide |= {f"{name}_{statistic}": row[statistic] for statistic in _OF_VALUE}
        columns |= dict.fromkeys(wide)
        rows.append(wide)
    return {"columns": list(columns), "rows": [columns | row for row in rows]}
