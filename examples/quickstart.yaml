# Does training with InfoNCE make an embedding Gaussian, and how does that scale with d and N?
#
# In theory the normalised embedding becomes uniform on the sphere. Each coordinate then has an
# excess kurtosis of -6/(d + 2), which tends to a Gaussian's 0. An untrained network is far from it.
name: quickstart
seeds: 3
metric: {name: excess_kurtosis}
parameters:
  objective: infonce
  temperature: 0.2
  augmentation_strength: 0.36
  d: [8, 12, 16, 20]
  N: [128, 256]
  dataset: gaussian
  dataset.dim: 32
  encoder: mlp
  mlp.depth: 1
  mlp.width: 128
  samples: 96000     # The same for each N, so that a larger batch does not also see more data.
  learning_rate: 2e-2
  schedule: cosine
analysers: [gaussianity, alignment]
