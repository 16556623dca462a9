# Dalalyan & Salmon (2011), Figure 1: powers of one convolution smooth a sine more and more.
# The paper does not give its filter or powers. `mcsim replay` shows one trial's fits.
seed: 1
trials: 2000

studies:
  powers:
    task: denoising
    n: 256
    signal: sin(pi * (2 * x - 1))
    noise: {type: gaussian, sd: 0.5}
    family: {type: convolution, weights: [1, 2, 1], boundary: periodic, power: [1, 16, 256, 4096]}
    methods:
      Power 1: {type: member, where: power == 1}
      Power 16: {type: member, where: power == 16}
      Power 256: {type: member, where: power == 256}
      SEWA: sewa
    metrics: [loss, oracle_loss, risk]
