# The bias of each law of weights (Arlot 2011): its mean penalty over the mean ideal penalty, as bins hold fewer
# points. Efron and Poisson weights penalise too little, Rademacher and hold-out too much, and leave-one-out about right.
seed: 2011
trials: 5000

studies:
  weights_bias:
    task: regression
    n: 200
    signal: 0
    family: {type: regressogram, bins: [2, 5, 10, 20, 30]}
    methods:
      Efron: {type: resampling, weights: efron}
      Poisson: {type: resampling, weights: poisson}
      Rademacher: {type: resampling, weights: rademacher}
      HoldOut: {type: resampling, weights: hold_out}
      LeaveOneOut: {type: resampling, weights: leave_one_out}
    metrics: [penalty, ideal_penalty]
