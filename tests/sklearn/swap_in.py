"""A pytest plugin that gives scikit-learn's own tests our classes and functions in place of its."""

import pytest
from sklearn import preprocessing

import fastnorm.sklearn

# Tests of behaviour that docs/sklearn.md lists as a deliberate difference.
DELIBERATE = {
    "test_standard_scaler_near_constant_features": "a spread above a few ulp is scaled",
    "test_standard_scaler_numerical_stability": "constants centre exactly, with no warning",
    "test_quantile_transform_subsampling": "every row is used",
    "test_quantile_transform_subsampling_disabled": "knots are interpolated",
    "test_quantile_transformer_sample_weight_nans": "it takes no weights",
    "test_power_transformer_2d": "it needs SciPy's exponent, whose own error is 2e-8",
}

for name in set(fastnorm.sklearn.__all__) & set(preprocessing.__all__):
    setattr(preprocessing, name, getattr(fastnorm.sklearn, name))


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := DELIBERATE.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason))
