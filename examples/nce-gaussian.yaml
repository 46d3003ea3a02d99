# Noise-contrastive estimation in the case with a known answer.
# With E = l x^2 / 2, data N(0, 1) and noise N(0, 4), N x parameter_mse tends to 4.811 at a noise
# ratio of 1, and to 2.767 at 10. docs/nce.md has the results.
#
# One seed's squared error varies by more than its mean, so it takes many.
name: nce-gaussian
seeds: 400
parameters:
  objective: nce
  nce.energy: gaussian
  nce.noise_scale: 2
  nce.noise_ratio: [1, 10]
  dataset: gaussian
  d: 1
  N: 1000
  steps: 400
  log_points: 5
