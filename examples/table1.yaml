# The synthetic columns of Table 1 in Betser, Gofer, Levi and Gilboa, arXiv 2602.24012.
# docs/infonce.md has the results.
#
# The paper does not say how far apart the mixture's components lie, so two separations run.
# Its untrained norm_cv of 0.36 implies a binary density of 0.002, which runs with and without a bias.
name: table1
notes: Linear encoders on three synthetic distributions, each before and after training.
seeds: 3
parameters:
  objective: infonce
  temperature: 0.1
  d: 256
  N: 128
  encoder: linear
  linear.bias: [false, true]
  learning_rate: 1e-3
  dataset: [laplace, gaussian_mixture, sparse_binary]
  dataset.dim: 1024
  gaussian_mixture.separation: [0.05, 0.5]
  sparse_binary.density: 0.002
  train_size: 10000
  epochs: 100
  augmentation_strength: 1
overrides:
  - when: {dataset: laplace}
    set:
      train_size: 20000
      epochs: 150
      augmentation: gaussian_channel+added_noise+masking+random_scale
      gaussian_channel.scales: 0.64   # 1 - A^2, for the paper's A = 0.6
      added_noise.sd: 0.2
      masking.probability: 0.1
      random_scale.sd: 0.1
  - when: {dataset: gaussian_mixture}
    set: {augmentation: redraw}
  - when: {dataset: sparse_binary}
    set: {augmentation: switch_on, augmentation_strength: 0.001}
exclude:
  - {dataset: [laplace, gaussian_mixture], linear.bias: true}
analysers:
  - gaussianity: {samples: 5000}
  - alignment
