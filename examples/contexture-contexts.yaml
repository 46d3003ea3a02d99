# Four contexts on scikit-learn's digits: how useful is each, and does it learn what theory says?
# docs/contextures.md has the results.
name: contexture-contexts
seeds: 3
parameters:
  objective: [laplacian_eigenmaps, squared_error]
  dataset: digits
  augmentation: [knn, rbf, masking, same_label]
  masking.probability: 0.3
  augmentation_strength: 1
  d: 9
  N: 256
  encoder: residual_mlp
  residual_mlp.width: 128
  residual_mlp.depth: 2
  steps: 600
  learning_rate: 1e-2
  schedule: cosine
exclude:
  - {objective: squared_error, augmentation: [knn, rbf, masking]}
analysers:
  - contexture
  - exact_span
  - probe: {both_layers: true}
