# The recipe of gupa.yaml with a ReLU for the square, beside the exact head on untrained filters.
# docs/gupa.md has the results.
#
# It needs cifar10_subset, as examples/objectives.yaml does.
name: gupa-relu
seeds: 3
parameters:
  objective: gupa
  temperature: 0.05
  dataset: cifar10_subset
  greyscale: true
  augmentation: added_noise
  added_noise.sd: 0.03
  augmentation_strength: 1
  d: 32
  N: 128
  encoder: one_layer_cnn
  one_layer_cnn.activation: relu
  projector: [own, waterfilling]      # The second takes no steps.
  optimiser: adamw
  learning_rate: 3e-3
  weight_decay: 1
  schedule: cosine
  steps: 3000
analysers:
  - filters
  - allocation
  - probe: {both_layers: true}
