"""Language, graph, CPU code, moves, warm-up and diagnostics. Nothing here is public."""
