# The aggregates of Dalalyan & Salmon (2011) against other ways to tune a linear smoother.
seed: 1
trials: 2000

studies:
  rivals:
    task: denoising
    grid:
      signal: [heavisine, doppler]
      family:
        knn: knn
        splines: {type: spline, lambda: {from: 1.0e-10, to: 1, count: 21, log: true}}
        ridge: {type: kernel_ridge, kernel: laplacian, bandwidth: 0.2, lambda: {from: 0.001, to: 100, count: 21, log: true}}
    n: 128
    normalize: true
    noise: {type: gaussian, sd: 0.5}
    methods:
      ERM: erm
      EWA: ewa
      SEWA: sewa
      Q-aggregation: q_aggregation
      GCV: gcv
      Leave-one-out: leave_one_out
      Minimal penalty: minimal_penalty
