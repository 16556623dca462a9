# Dalalyan & Salmon (2011), Remarks 2 and 3: without condition C(λ) the bound gains a remainder R_n.
seed: 1
trials: 5000
task: denoising
signal: heavisine
normalize: true
methods: {SEWA: sewa}

studies:
  # Remark 2. Projections have ε = 0 under any noise, and smoothers that shrink have ε > 0.
  any_matrices:
    grid:
      family:
        projections: projection
        pinsker: {type: pinsker, cutoff: {from: 2, to: 50, count: 20, log: true}}
        splines: {type: spline, lambda: {from: 1.0e-7, to: 1, count: 20, log: true}}
      ar1: [0, 0.5]
    n: 100
    noise: {type: gaussian, sd: 0.5, ar1: ar1}
    metrics: [loss, oracle_bound, remainder, holds_c, guaranteed]

  # Remark 3. No member's ε grows with n, so R_n ≤ 2 max ε / n falls like 1/n.
  nearly_projections:
    grid:
      n: [50, 200, 800]
    noise: {type: gaussian, sd: 0.5}
    family: {type: pinsker, alpha: 8, cutoff: [4, 8, 16, 32]}
    metrics: [loss, oracle_bound, remainder, epsilon]
