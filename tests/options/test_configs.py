"""The consistency of the option definitions with the configs and with the stored form of the options."""

from dataclasses import fields

import pytest

from dgbt.options import TrainOptions
from dgbt.options.base import Scope, get_scope
from dgbt.options.configs import BoosterOptions, PreprocessingConfig
from dgbt.options.resolution import parse_options, resolve_preprocessing_config
from dgbt.options.serialization import get_stored_values

# The keys of `Model.options` in release 0.1.0, in order.
RELEASED_KEYS = """
    filters preset task loss alpha power weight offset class_weight features exclude feature_glob feature_regex
    nominal vectors max_bins min_level_rows level_screening target_statistics n_estimators learning_rate init step
    max_depth max_leaves max_nodes min_samples_split min_samples_leaf min_hessian_leaf min_gain l1_regularization
    l2_regularization max_step split_gain split_noise level_smoothing level_penalty midpoint nominal_splits missing
    monotone interactions subsample bootstrap row_sampling max_features feature_sampling seed test_fraction
    sample_column analysis_code test_group test_latest metric early_stopping
"""


def get_option_names(scope):
    return {name for name, field in TrainOptions.model_fields.items() if get_scope(field) is scope}


def get_field_names(config_class):
    return {field.name for field in fields(config_class)}


def test_preprocessing_config_has_all_dataset_options():
    # Resolution applies the preset, and opening the data applies the filters. The loss restricts the valid targets.
    expected = get_option_names(Scope.DATASET) - {"preset", "filters"} | {"loss", "alpha", "power"}
    assert get_field_names(PreprocessingConfig) == expected


def test_booster_options_have_all_booster_options_and_no_run_options():
    booster_names = get_option_names(Scope.BOOSTER)
    assert booster_names <= get_field_names(BoosterOptions) <= booster_names | get_option_names(Scope.DATASET)


def test_stored_options_include_released_keys_in_order():
    released_keys = RELEASED_KEYS.split()
    assert [name for name in get_stored_values(TrainOptions()) if name in released_keys] == released_keys


def test_stored_options_exclude_data_connections_and_credentials():
    excluded = {"valid", "init_model", "client", "storage_options", "checkpoint", "callbacks", "time_limit"}
    assert excluded.isdisjoint(get_stored_values(TrainOptions()))


@pytest.mark.parametrize("name", ["level_screening", "target_statistics"])
def test_optional_step_is_automatic_only_if_unset_without_preset(name):
    def resolve_value(**options):
        return getattr(resolve_preprocessing_config(parse_options(options)), name)

    assert resolve_value() == "auto"
    assert resolve_value(preset="plain") is False
    assert resolve_value(**{name: False}) is False
    assert resolve_value(preset="plain", **{name: True}) is True
