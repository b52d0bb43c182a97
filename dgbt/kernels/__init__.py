"""Numba kernels: compiled loops over NumPy arrays.

This package imports nothing else of dgbt. One boosting round uses its modules in this order:

1. An objective computes gradients and hessians (see `log_loss`), and `row_sampling` selects the round's rows.
2. `frontier` selects the nodes that need histograms, and `feature_sampling` their candidate features.
3. `routing` routes rows through the new splits, and `histogram` sums their gradients by bin.
4. `splitting` finds the best split on each feature, and `tree_building` adds the children. Steps 2 to 4 repeat.
5. `tree_finalization` converts the grown nodes to finished trees.

`dtypes` describes the data structures that these steps share, and `jit` the rules that every kernel follows.
`predict_traversal`, `predict_bitvector`, `tree_shap` and `partial_dependence` evaluate finished trees.
"""
