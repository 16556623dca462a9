# Adaptation as n grows (Arlot 2011). Knowing neither the smoothness of the signal nor the level of the noise, the
# selected regressogram has a risk that falls like n^(-2/3) for a Lipschitz signal: it is halved as n nearly triples.
seed: 2011
trials: 1000

studies:
  adaptation:
    task: regression
    grid:
      n: [100, 300, 1000, 3000, 10000]
    signal: sin(pi * x)
    noise: {type: gaussian, sd: 0.1 + x}
    family: {type: regressogram, bins: {from: 1, to: floor(2 * sqrt(n))}, min_count: 3}
    methods:
      Mallows: mallows
      penLoo: {type: resampling, weights: leave_one_out, factor: 1.25}
