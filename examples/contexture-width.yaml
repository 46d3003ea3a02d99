# How near does an MLP of each width come to a context's top 16 singular functions?
# The context is that of nearest neighbours. docs/contextures.md has the results.
#
# It needs the abalone table of the UCI Machine Learning Repository, uploaded as abalone.
name: contexture-width
seeds: 3
parameters:
  objective: laplacian_eigenmaps
  dataset: abalone
  augmentation: knn
  knn.k: 30
  augmentation_strength: 1
  d: 16
  N: 256
  encoder: residual_mlp
  residual_mlp.width: [16, 32, 64, 128, 256]
  steps: 1000
  learning_rate: 1e-2
  schedule: cosine
analysers: [exact_span, contexture]
