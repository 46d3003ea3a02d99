# The synthetic columns of Table 1 in Betser, Gofer, Levi and Gilboa, arXiv 2602.24012.
# docs/infonce.md sets the results beside the reported ones.
#
# 15,625 steps of 128 are 100 epochs of 20,000. We know neither the paper's binary density nor how
# far apart its components lie, so two values of each run.
name: table1
notes: Linear encoders on three synthetic laws, each before and after training.
seeds: 3
parameters:
  objective: infonce
  temperature: 0.1
  augmentation_strength: 0.36
  d: 256
  N: 128
  dataset: [laplace, gaussian_mixture, sparse_binary]
  dataset.dim: 1024
  gaussian_mixture.separation: [0.002, 0.5]
  sparse_binary.density: [0.005, 0.05]
  encoder: linear
  steps: 15625
  learning_rate: 1e-3
overrides:
  - when: {dataset: gaussian_mixture}
    set: {augmentation: redraw, augmentation_strength: 1}
  - when: {dataset: sparse_binary}
    set: {augmentation: switch_on, augmentation_strength: 0.001}
analysers:
  - gaussianity: {samples: 5000}
  - alignment
  - eta2
