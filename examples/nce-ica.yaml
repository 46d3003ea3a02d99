# Does noise-contrastive estimation of an ICA model have an error that falls as 1/N?
# docs/nce.md has the results.
#
#   cltheory scaling -m parameter_mse --by N
name: nce-ica
seeds: 30
parameters:
  objective: nce
  nce.energy: ica
  dataset: mixed_laplace
  d: 4
  N: [500, 1000, 2000, 4000, 8000]
