# Resampling estimates of a variance (Arlot 2011). Each imitates n (mean − μ)², whose standard deviation stays near
# √2 σ² whatever n is. The estimates are over-concentrated: theirs falls like 1/√n. Compare the empirical standard errors.
seed: 2011
trials: 10000

studies:
  variance:
    task: custom
    grid:
      n: [10, 100]
      law: [gaussian, laplace]
    generate: {type: iid_sample, size: n, law: $law}
    truth: 1
    methods:
      Imitated: scaled_mean_error
      Efron: {type: resampled_variance, weights: efron}  # Biased by its factor R_V = (n − 1)/n.
      Rademacher: {type: resampled_variance, weights: rademacher}
      Rescaled: {type: resampled_variance, weights: rademacher, rescale: true}
      Simulated: {type: resampled_variance, weights: efron, resamples: 50, rescale: true}  # Its sd stays above √(2/50).
