# Do representations, gradients and weights align as the weight decay grows?
# It also tests the neural feature ansatz. docs/inside.md has the results.
name: inside-alignment
seeds: 5
parameters:
  objective: supervised
  dataset: digits
  augmentation_strength: 0
  d: 32
  N: 128
  encoder: mlp
  mlp.width: 64
  mlp.depth: 3
  optimiser: sgd
  learning_rate: 0.05
  weight_decay: [1e-4, 1e-3, 1e-2]
  steps: 2000
analysers: [layer_relations, layer_exponents, spectral_cosines, feature_ansatz, depth_laws]
