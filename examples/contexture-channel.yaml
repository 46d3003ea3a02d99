# Three objectives on the Gaussian channel, whose singular functions are Hermite products.
# Here A = (0.9, 0.7). docs/contextures.md has the results.
name: contexture-channel
seeds: 3
parameters:
  objective: [spectral_contrastive, laplacian_eigenmaps, vicreg]
  vicreg.covariance: 25               # At its default of 1, dimensions repeat each other.
  dataset: gaussian
  dataset.dim: 2
  augmentation: gaussian_channel
  augmentation_strength: 1
  gaussian_channel.scales: {value: [0.19, 0.51]}    # 1 - A^2
  d: 4
  N: 1024
  encoder: residual_mlp
  residual_mlp.width: 64
  residual_mlp.depth: 2
  residual_mlp.activation: gelu
  steps: 2000
  learning_rate: 1e-2
  schedule: cosine
analysers:
  - contexture: {samples: 262144}     # A cubic's tails are heavy.
  - exact_span: {samples: 262144}
