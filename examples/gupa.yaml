# Do a one-layer CNN's filters become sinusoids?
# It trains under GUPA, and under the InfoNCE that GUPA approximates. docs/gupa.md has the results.
#
# It needs cifar10_subset, as examples/objectives.yaml does.
name: gupa
seeds: 3
parameters:
  objective: [gupa, euclidean_infonce]
  temperature: 0.05
  dataset: cifar10_subset
  greyscale: true
  augmentation: circular_crop+added_noise
  added_noise.sd: 0.03
  augmentation_strength: 1
  d: 32
  N: 128
  encoder: one_layer_cnn
  projector: [own, orthogonal]        # A trained linear head, or the theorem's frozen one.
  optimiser: adamw
  learning_rate: 3e-3
  weight_decay: [0, 1]
  schedule: cosine
  steps: 3000
analysers:
  - filters
  - sensitivity
  - allocation
  - gaussian_limit
  - power_spectrum
  - probe: {both_layers: true}
