# Lasso against ridge, from sparse to dense coefficients. It needs scikit-learn.
seed: 1
trials: 500
plugins: [lasso.py]

studies:
  sparsity:
    task: custom
    grid:
      active: [3, 15, 75]
    generate: {type: sparse_regression, size: 60, predictors: 100, active: active}
    methods:
      Lasso: {type: lasso, penalty: sqrt(2 * log(100) / 60)}  # The universal threshold.
      Ridge: {type: ridge, penalty: 100 / active}  # The noise's variance over a coefficient's.
    metrics: [prediction_error, support_recovery]
