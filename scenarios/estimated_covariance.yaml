# Dalalyan & Salmon (2011), Remark 5: Σ replaced by an independent unbiased estimate, which also sets β = 4‖Σ̂‖.
# A full sample covariance of few replicates has a far larger norm than Σ, so its aggregate is much warmer.
seed: 1
trials: 2000

studies:
  replicates:
    task: denoising
    grid:
      noise:
        white: {type: gaussian, sd: 0.5}
        growing: {type: gaussian, sd: 0.1 + x}
        correlated: {type: gaussian, sd: 0.5, ar1: 0.6}
    n: 100
    signal: heavisine
    normalize: true
    family: knn
    methods:
      Known: sewa
      Differences: {type: sewa, covariance: differences}
      Scalar: {type: sewa, covariance: {type: replicates, count: 10}}
      Diagonal: {type: sewa, covariance: {type: replicates, count: 10, structure: diagonal}}
      Full: {type: sewa, covariance: {type: replicates, count: 10, structure: full}}
