"""A method returns a fitted model, and a penalty returns one value for each model of the family."""

from sklearn.tree import DecisionTreeRegressor

import mcsim


@mcsim.method
def tree(x, y, *, leaf: int = 10):
    return DecisionTreeRegressor(min_samples_leaf=leaf).fit(x.reshape(len(x), -1), y)


@mcsim.penalty
def final_prediction_error(empirical_risk, dimensions, n):
    return empirical_risk * 2 * dimensions / (n - dimensions)
