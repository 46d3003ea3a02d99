# Do colour filters split into grey, red-green and blue-yellow? docs/gupa.md has the results.
#
# It needs cifar10_subset, as examples/objectives.yaml does.
name: gupa-colour
seeds: 3
parameters:
  objective: gupa
  temperature: 0.05
  dataset: cifar10_subset
  augmentation: added_noise
  added_noise.sd: 0.03
  augmentation_strength: 1
  d: 32
  N: 128
  encoder: one_layer_cnn
  optimiser: adamw
  learning_rate: 3e-3
  weight_decay: 1
  schedule: cosine
  steps: 2000
analysers: [filters, probe]
