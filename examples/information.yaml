# How much mutual information can a batch of N show? docs/exact.md has the results.
#
# Two views of 20 Gaussian coordinates share 2 nats at strength 0.574, and 6 nats at 0.328.
name: information
seeds: 3
parameters:
  dataset: gaussian
  dataset.dim: 20
  augmentation_strength: [0.574, 0.328]
  N: [4, 16, 64, 256]
  d: 32
  temperature: 0.05
  mlp.width: 128
  steps: 3000
  learning_rate: 3e-3
  schedule: cosine
analysers: [information]
metric: {name: mi_estimate, goal: maximize}
