# Does neural collapse set in once the training error is zero?
# With and without BatchNorm, and with and without the regulariser. docs/inside.md has the results.
name: inside-collapse
seeds: 4
parameters:
  objective: supervised
  supervised.collapse_weight: [0, 1]
  dataset: digits
  augmentation_strength: 0
  d: 32
  N: 128
  encoder: mlp
  mlp.width: 64
  projector: [own, mlp]    # mlp has BatchNorm
  projector_width: 64
  projector_depth: 2
  optimiser: sgd
  learning_rate: 0.05
  weight_decay: 1e-3
  schedule: cosine
  steps: 4000
analyse_at: [50, 100, 150, 200, 300, 400, 600, 800, 1200, 2000, 3000]
analysers: [neural_collapse]
