# VJE beside its two ablations, which are said to collapse. docs/vje.md has the results.
#
# It needs cifar10_subset, as examples/objectives.yaml does, and reuses that sweep's three VJE trials.
name: vje-ablations
seeds: 6                          # Fewer cannot settle what share of them collapses.
parameters:
  objective: vje
  vje.variance: [diagonal, scalar, diagonal]
  vje.likelihood: [factorised, factorised, unfactorised]
  d: 128
  N: 64
  dataset: cifar10_subset
  encoder: cnn
  projector: none
  steps: 1200
together: [[vje.variance, vje.likelihood]]
analysers: [probe, spectrum, posterior]
