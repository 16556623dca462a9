# Histogram classifiers chosen by global penalties (Arlot 2011) and by local ones, and the plug-in
# classifier that Dalalyan & Salmon (2011) propose.
seed: 2011
trials: 2000

studies:
  classification:
    task: classification
    grid:
      n: [100, 300]
    signal: 0.5 + 0.35 * sin(14 * x)
    family: {type: histogram, partition: regular}
    methods:
      Rademacher: global_rademacher
      GlobalEfron: {type: global_resampling, weights: efron, resamples: 30}
      penEfr: {type: resampling, weights: efron, resamples: 30}
      5FCV: {type: cross_validation, folds: 5}
      EWA: {type: plug_in, aggregate: ewa, k: {from: 1, to: n // 4}}
      SEWA: {type: plug_in, aggregate: sewa, k: {from: 1, to: n // 4}}
