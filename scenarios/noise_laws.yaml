# Dalalyan & Salmon (2011), Remark 1: the bound is proved for Gaussian noise. Do other laws of the same variance obey it?
seed: 1
trials: 5000

studies:
  laws:
    task: denoising
    grid:
      noise:
        gaussian: {type: gaussian, sd: 0.5}
        laplace: {type: laplace, sd: 0.5}
        student: {type: student, df: 5, sd: 0.5}
        uniform: {type: uniform, sd: 0.5}
        rademacher: {type: rademacher, sd: 0.5}
    n: 100
    signal: heavisine
    normalize: true
    family: {type: projection, basis: cosine}
    methods: {ERM: erm, SEWA: sewa}
    metrics: [loss, oracle_bound, guaranteed]
