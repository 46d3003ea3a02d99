# On a Gaussian embedding GUPA is InfoNCE, and a linear map learns the waterfilling allocation.
# docs/gupa.md has the results.
name: gupa-gaussian
seeds: 3
parameters:
  objective: [gupa, euclidean_infonce]
  temperature: 0.1
  dataset: gaussian
  dataset.dim: 7
  augmentation: gaussian_channel
  augmentation_strength: 1
  gaussian_channel.scales: {value: [0.01, 0.05, 0.15, 0.3, 0.5, 0.95, 1]}
  d: 7
  N: 512
  encoder: linear
  steps: 500
  learning_rate: 2e-2
  schedule: cosine
analysers: [allocation, gaussian_limit]
