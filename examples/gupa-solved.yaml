# GUPA's exact optimum on Fourier power, a head that is trained towards it, and PCA whitening.
# docs/gupa.md has the results.
#
# It needs cifar10_subset, as examples/objectives.yaml does.
name: gupa-solved
seeds: 3
parameters:
  objective: gupa
  temperature: 0.05
  dataset: cifar10_subset
  greyscale: true
  augmentation: added_noise
  added_noise.sd: 0.03
  augmentation_strength: 1
  d: [32, 128]
  N: 512
  encoder: [waterfilling, pca_whitening, fourier_power]
  pca_whitening.features: [inputs, fourier_power]
  steps: 1500                         # Only fourier_power takes any.
  learning_rate: 1e-2
  schedule: cosine
exclude:
  - {encoder: fourier_power, d: 128}
analysers:
  - allocation
  - sensitivity
  - probe: {both_layers: true}
