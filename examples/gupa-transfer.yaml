# Train on noise, and classify photographs. docs/gupa.md has the results.
#
# It needs cifar10_subset, as examples/objectives.yaml does.
name: gupa-transfer
seeds: 5
parameters:
  objective: gupa
  temperature: 0.05
  dataset: [cifar10_subset, matched_noise, fractal_noise, dead_leaves]
  matched_noise.like: cifar10_subset
  fractal_noise.exponent: [0, 2.7]    # White, and the slope of the photographs' own spectrum.
  greyscale: true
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
  steps: 1000
analysers:
  - probe: {dataset: cifar10_subset}
  - power_spectrum: {samples: 2048}
  - filters
