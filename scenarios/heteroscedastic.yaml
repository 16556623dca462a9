# Why the shape of a penalty must be estimated (Arlot 2011). The noise has sd 1 on the left half and 1/20 on the
# right, so the ideal penalty is not a function of the dimension.
seed: 2011
task: regression
n: 200
signal: x
noise: {type: gaussian, sd: "where(x <= 1/2, 1, 1/20)"}
family: {type: regressogram, partition: two_sizes}

studies:
  # K* and D* are chosen in each trial, knowing the truth. A resampling penalty, which does not know it, still beats
  # K* in 7 trials out of 10. Its rare overfits give it the larger mean loss.
  shape:
    trials: 10000
    methods:
      Mallows: mallows
      MallowsMax: {type: mallows, variance: max}
      Slope: slope_heuristics
      K*: best_constant
      D*: best_dimension
      penLoo: {type: resampling, weights: leave_one_out, factor: 1.25}
      5FCV: {type: cross_validation, folds: 5}
      pen5F: {type: vfold_penalty, folds: 5, factor: 1.25}
    metrics: [loss, oracle_loss, selected, oracle_selected]

  # The numbers of bins (D₁, D₂) that are chosen, beside the oracle's and those that a penalty F(D) can select.
  choices:
    trials: 1000
    methods:
      D*: best_dimension
      penLoo: {type: resampling, weights: leave_one_out, factor: 1.25}
    metrics: [loss, oracle_loss, selected, oracle_selected, selectable, ideal_penalty]
