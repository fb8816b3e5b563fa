"""From a graph to native code, with one walker in each SIMD lane."""
