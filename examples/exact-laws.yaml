# Do the analysers find the exact laws in d and N?
#
# The linear arm checks the instruments: a linear map of Gaussian data obeys the exact laws,
# trained or not.
# The mlp arm starts far from uniform, and 300 steps leave it short of its optimum.
name: exact-laws
seeds: 3
parameters:
  objective: infonce
  temperature: 0.5
  augmentation_strength: 0.36
  d: [8, 16, 32, 64]
  N: [32, 64, 128, 256]
  dataset: gaussian
  dataset.dim: 256
  encoder: [linear, mlp]
  mlp.width: 128
  steps: 300
  learning_rate: 1e-3
analysers: [gaussianity, alignment, finite_batch]
