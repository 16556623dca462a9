# Dalalyan & Salmon (2011), Proposition 1 and Remark 4: among M members, not knowing the best costs at most β log(M)/n.
seed: 1
trials: 5000
task: denoising
noise: {type: gaussian, sd: 0.5}

studies:
  rate:
    grid:
      M: [8, 16, 64]
      n: [64, 256, 1024]
    signal: sine
    family: {type: projection, basis: fourier, dimension: {from: 1, to: M}}
    methods:
      Uniform prior: sewa
      Decreasing prior: {type: sewa, prior: 1 / dimension ** 2}
    metrics: [loss, oracle_risk, discrete_bound, holds_c, guaranteed]

  # The paper's opening question: choosing both k and the metric costs log(number of pairs)/n.
  k_and_metric:
    n: 400
    design: {type: uniform, dimension: 2}
    signal: sin(2 * pi * x1) * (x2 > 0.5)
    family: {type: knn, k: {from: 1, to: 40}, metric: [euclidean, manhattan, chebyshev]}
    methods: {ERM: erm, EWA: ewa, SEWA: sewa}
    metrics: [loss, oracle_risk, discrete_bound, holds_c]
