# The two laws of depth, where they are proved.
# That is a deep linear network with a small orthogonal start, squared error and gradient descent
# on nearly orthonormal inputs. docs/inside.md has the results.
name: inside-depth
seeds: 3
metric: {name: "compression_ratio:train"}
parameters:
  objective: squared_error
  dataset: orthonormal
  dataset.per_class: 8
  augmentation_strength: 0
  d: 64
  N: 32                # the whole training split
  encoder: deep_linear
  deep_linear.depth: [3, 6]
  deep_linear.scale: 0.5
  optimiser: sgd
  momentum: 0
  learning_rate: 0.3
  steps: 3000
analysers: [depth_laws]
