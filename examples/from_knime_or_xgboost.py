"""Translate the settings of KNIME's Gradient Boosted Trees Learner and of XGBoost. Requires scikit-learn."""

from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

import dgbt


def main() -> None:
    """Fit one regressor with each tool's settings. The comments give the tool's name for each parameter."""
    X, y = make_friedman1(3000, noise=1, random_state=0)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    X_train, X_val, y_train, y_val = train_test_split(X_train, y_train, random_state=0)

    # The preset has KNIME's defaults, and explicit parameters override it.
    knime_regressor = dgbt.GBTRegressor(
        preset="knime",
        n_estimators=100,  # number of models
        max_depth=4,  # tree depth
        subsample=0.8,  # row sampling
        max_features="sqrt",  # attribute sampling
        feature_sampling="node",  # a different set of attributes for each tree node
        missing="surrogate",  # missing value handling
    )
    knime_regressor.fit(X_train, y_train)
    print(f"R² with KNIME's settings: {knime_regressor.score(X_test, y_test):.3f}")

    # The `plain` preset disables the automatic defaults.
    xgboost_regressor = dgbt.GBTRegressor(
        preset="plain",
        n_estimators=300,  # num_boost_round
        learning_rate=0.1,  # eta
        max_depth=4,
        min_samples_leaf=1,  # XGBoost has no such limit
        min_hessian_leaf=1,  # min_child_weight
        l2_regularization=1,  # lambda
        max_features=0.8,  # colsample_bytree
        early_stopping=20,  # early_stopping_rounds
    )
    xgboost_regressor.fit(X_train, y_train, X_val=X_val, y_val=y_val)  # eval_set
    print(f"R² with XGBoost's settings: {xgboost_regressor.score(X_test, y_test):.3f}")


if __name__ == "__main__":
    main()
