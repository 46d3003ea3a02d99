# Too few steps and too few seeds: `settle` adds just what the open verdicts need.
#
#   cltheory run settle.yaml --settle --budget 5m
name: settle
seeds: 3
parameters:
  dataset.dim: 32
  mlp.depth: 1
  mlp.width: 64
  temperature: 0.2
  augmentation_strength: 0.36
  d: [8, 16]
  N: [32, 128]
  learning_rate: [3e-4, 3e-3, 1e-2]
  steps: 100
analysers: [{spectrum: {samples: 1024}}]
claims:
  - name: fills_its_dimensions
    metric: effective_dimension / d
    by: d
    value: {at_least: 0.95}
    about_optimum: true
