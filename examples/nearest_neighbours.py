"""k-NN on the wine data, where one feature's units drown the other twelve until they are scaled.

Needs scikit-learn.
"""

from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from fastnorm.sklearn import MinMaxScaler, RobustScaler, StandardScaler

x, y = load_wine(return_X_y=True)
unscaled = cross_val_score(KNeighborsClassifier(), x, y).mean()
print(f"{'No scaling':<16}{unscaled:.1%}")
for scaler in StandardScaler(), MinMaxScaler(), RobustScaler():
    # In a pipeline, each fold's scaler sees that fold's training data alone.
    accuracy = cross_val_score(make_pipeline(scaler, KNeighborsClassifier()), x, y).mean()
    print(f"{type(scaler).__name__:<16}{accuracy:.1%}")
    assert accuracy > unscaled + 0.2
