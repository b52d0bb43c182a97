"""The names that other libraries use for dgbt's options. They are not accepted, but errors suggest the right name."""

from collections.abc import Collection

from dgbt.errors import suggest_name

_ALIASES_BY_OPTION = {
    "n_estimators": ("num_boost_round", "num_iteration", "num_iterations", "num_round", "iterations", "max_iter"),
    "learning_rate": ("eta", "shrinkage"),
    "loss": ("objective", "loss_function"),
    "metric": ("eval_metric",),
    "max_depth": ("depth",),
    "max_leaves": ("num_leaves", "max_leaf_nodes", "grow_policy"),
    "min_samples_leaf": ("min_child_samples", "min_data_in_leaf"),
    "min_hessian_leaf": ("min_child_weight", "min_sum_hessian_in_leaf"),
    "l1_regularization": ("alpha_l1", "reg_alpha", "lambda_l1"),
    "l2_regularization": ("lambda", "reg_lambda", "lambda_l2", "l2_leaf_reg"),
    "min_gain": ("gamma", "min_split_gain", "min_split_loss", "min_gain_to_split"),
    "max_step": ("max_delta_step",),
    "max_bins": ("max_bin",),
    "subsample": ("bagging_fraction",),
    "max_features": ("colsample_bytree", "colsample_bynode", "colsample_bylevel", "feature_fraction"),
    "feature_sampling": ("feature_fraction_bynode",),
    "row_sampling": ("sampling_method", "data_sample_strategy"),
    "power": ("tweedie_variance_power",),
    "alpha": ("quantile_alpha",),
    "init": ("base_score", "boost_from_average"),
    "seed": ("random_state", "random_seed"),
    "threads": ("n_jobs", "nthread", "num_threads"),
    "early_stopping": ("early_stopping_rounds", "n_iter_no_change"),
    "valid": ("eval_set", "evals", "valid_sets"),
    "weight": ("sample_weight",),
    "class_weight": ("scale_pos_weight", "is_unbalance"),
    "offset": ("base_margin", "init_score"),
    "nominal": ("categorical_feature", "categorical_features", "cat_features"),
    "monotone": ("monotone_constraints", "monotonic_cst"),
    "interactions": ("interaction_constraints", "interaction_cst"),
    "init_model": ("xgb_model",),
    "progress": ("verbose", "verbosity"),
}
_OPTION_BY_ALIAS = {alias: name for name, aliases in _ALIASES_BY_OPTION.items() for alias in aliases}


def resolve_alias(name: str) -> str:
    """Return dgbt's name for another library's option `name`, or `name` itself if it is not a known alias."""
    return _OPTION_BY_ALIAS.get(name, name)


def suggest_option(unknown_name: str, valid_names: Collection[str]) -> str:
    """Return a sentence that suggests one of `valid_names`, with a leading space, or "" if none is similar."""
    name = resolve_alias(unknown_name)
    if name in valid_names:
        return f" In dgbt it is called {name!r}."
    return suggest_name(unknown_name, valid_names)
