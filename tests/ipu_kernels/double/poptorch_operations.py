"""The aten operations that the walker program may dispatch.

Each has a handler in PopTorch 3.4: before you add one, find its `registerHandler` call in
poptorch/source/popart_canonicalization/. A pass is a screen, and no proof that it compiles.
`erfc`, `log_sigmoid` and `atan` have handlers too, and are left out because those lose the tails.
"""

HANDLED = {
    *("add", "sub", "rsub", "mul", "div", "neg", "reciprocal", "remainder", "pow", "abs", "sign"),
    *("floor", "ceil", "round", "clamp", "clamp_min", "clamp_max", "minimum", "maximum"),
    *("sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "softplus", "sigmoid", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan2", "sinh", "cosh", "tanh"),
    *("lt", "le", "gt", "ge", "eq", "ne", "isnan", "where"),
    *("logical_and", "logical_or", "logical_not"),
    *("sum", "prod", "amax", "amin", "cumsum", "any", "all", "mm", "bmm", "matmul"),
    *("view", "_unsafe_view", "_reshape_alias", "reshape", "expand", "squeeze", "unsqueeze"),
    *("permute", "transpose", "t", "flip", "select", "slice", "index_select", "gather"),
    *("cat", "stack", "constant_pad_nd", "clone", "detach", "copy_", "full_like", "zeros_like"),
    *("arange", "zeros", "scatter", "scatter_add"),
}
# PopTorch's tracer deals with these itself: a cast is a `copy_`, and an alias is removed.
TRACED = {"_to_copy", "alias"}
# CPU torch needs a scatter's index as int64, which PopTorch's tracer makes int32. Only these may
# make such a tensor, so nothing is computed with it.
INDEXING = {"_to_copy", "unsqueeze", "slice", "expand", "alias"}


def is_supported(name):
    return name in HANDLED or name in TRACED
