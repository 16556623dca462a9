# A scikit-learn regressor and a penalty of one's own, beside a built-in penalty. It needs scikit-learn.
seed: 1
trials: 200
plugins: [own_regressor.py]

studies:
  trees:
    task: regression
    n: 200
    signal: sin(pi * x)
    noise: {type: gaussian, sd: x}
    family: {type: regressogram, partition: two_sizes}
    methods:
      Tree: {type: tree, leaf: 30}
      FPE: final_prediction_error
      penLoo: {type: resampling, weights: leave_one_out, factor: 1.25}
