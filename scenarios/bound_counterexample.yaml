# Dalalyan & Salmon (2011), Theorem 1, also needs ‖I − A‖ ≤ 1, which nearest-neighbour filters break.
# This filter meets every condition that the paper states. The bound is 0.2, and SEWA's mean loss is 0.308.
seed: 1
trials: 10000

studies:
  one_filter:
    task: denoising
    n: 40
    signal: 0
    family: {type: knn, k: 5}
    methods: {SEWA: sewa}
    metrics: [loss, risk_estimate, oracle_bound, holds_c, holds_beta, holds_norm, residual_norm]
