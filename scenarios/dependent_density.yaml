# Density estimation from dependent data (Arlot 2011, after Lerasle). The series is cut into 40 blocks, of which every
# other one is kept. Resampling points penalises too little as the dependence grows; resampling blocks does not.
seed: 2011
trials: 2000

studies:
  dependent:
    task: density
    grid:
      ar1: [0, 0.5, 0.9]
    n: 2000
    density: 1 + 0.8 * sin(2 * pi * x)
    blocks: 20
    family: {type: histogram, bins: [2, 4, 8, 16, 32]}
    methods:
      Points: resampling
      Blocks: block_resampling
    metrics: [loss, oracle_loss, penalty, ideal_penalty]
