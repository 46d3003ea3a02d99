# How near does VICReg come to the top 128 singular functions, by the protocol of Zhai et al.?
# They are cut from 512 outputs, after full-batch AdamW on 70% of the rows.
# docs/contextures.md has the results.
#
# It needs the abalone table with 2,924 training rows, uploaded as abalone_70.
# docs/contextures.md shows how to make that file.
name: contexture-128
seeds: 3
parameters:
  objective: vicreg
  vicreg.covariance: 25
  dataset: abalone_70
  augmentation: knn
  knn.k: 30
  augmentation_strength: 1
  d: 512
  N: 2924              # the whole training split
  encoder: residual_mlp
  residual_mlp.width: 512
  optimiser: adamw
  steps: 1000
  learning_rate: 3e-3
  warmup: 0.05
  schedule: cosine
analysers:
  - exact_span: {top: 128}
  - contexture
metric: {name: input_cca_r2}
