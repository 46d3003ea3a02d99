# How near do two objectives come to the top 128 singular functions?
# They are cut from VICReg's 512 outputs as in the paper, and learned directly by Laplacian
# eigenmaps. docs/contextures.md has the results.
#
# It needs the abalone table of the UCI Machine Learning Repository, uploaded as abalone.
name: contexture-128
seeds: 3
parameters:
  objective: [vicreg, laplacian_eigenmaps]
  vicreg.covariance: 25
  dataset: abalone
  augmentation: knn
  knn.k: 30
  augmentation_strength: 1
  d: 128
  N: 512
  encoder: residual_mlp
  residual_mlp.width: 512
  steps: 1000
  learning_rate: 3e-3
  warmup: 0.05
  schedule: cosine
overrides:
  - {when: {objective: vicreg}, set: {d: 512}}
analysers:
  - exact_span: {top: 128}
  - contexture
