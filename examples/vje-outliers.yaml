# Does VJE find ships and trucks strange, if it has never seen one? docs/vje.md has the results.
#
# It needs cifar10_subset, as examples/objectives.yaml does.
name: vje-outliers
seeds: 3
parameters:
  objective: vje
  d: 128
  N: 64
  dataset: cifar10_subset
  unseen_classes: 8+9
  encoder: cnn
  projector: none
  steps: 1200
analysers: [probe, posterior]
