# VJE beside the four ablations that are said to fail. docs/vje.md has the results.
#
# It needs cifar10_subset, as examples/objectives.yaml does, and reuses that sweep's three VJE trials.
name: vje-ablations
seeds: 6                          # Fewer cannot settle what share of them collapses.
parameters:
  objective: vje
  vje.variance: [diagonal, scalar, diagonal, diagonal, diagonal]
  vje.likelihood: [factorised, factorised, unfactorised, factorised, factorised]
  vje.nu: [1, 1, 1, inf, 1]
  vje.beta: [1, 1, 1, 1, 0]
  d: 128
  N: 64
  dataset: cifar10_subset
  encoder: cnn
  projector: none
  steps: 1200
together: [vje.variance, vje.likelihood, vje.nu, vje.beta]
analysers: [probe, spectrum, posterior]
