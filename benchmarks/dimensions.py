"""How ESS a second falls with the dimensions, in default jobs beside Stan's."""

from benchmarks import problems, tables
from benchmarks.posteriors import fresh_services, ours, stans

_MODELS = {
    "logistic, 2,000 rows": lambda dimensions: problems.logistic(2_000, dimensions),
    "hierarchical": lambda dimensions: problems.eight_schools(dimensions - 2),
}


def main() -> None:
    columns = ["Model", "Dimensions", "Tilewalk", "Stan", "Ratio"]
    tables.print_head("ESS a second, in a default job of 180 s at most", columns)
    with fresh_services() as services:
        for dimensions in (10, 30, 100, 300):
            for name, make in _MODELS.items():
                problem = make(dimensions)
                mine = ours(services[: 1 if dimensions > 100 else None], problem, max_seconds=180)
                # These posteriors are hardly correlated, so a dense metric would only cost time.
                (theirs,) = stans(problem, 1_000, True, ("diag_e",))
                figures = [mine.rate, theirs.rate, mine.rate / theirs.rate]
                tables.print_row([name + mine.note, dimensions, *figures])


if __name__ == "__main__":
    main()
