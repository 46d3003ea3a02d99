# InfoNCE on real images: how does kNN accuracy scale with d and N?
#
# It needs the first 10,000 training and 2,000 test images of CIFAR-10, uploaded as
# cifar10_subset. docs/data.md shows how to make that file.
name: cifar
seeds: 3
parameters:
  objective: infonce
  temperature: 0.2
  augmentation_strength: 0.5
  d: [32, 128]
  N: [32, 128]
  dataset: cifar10_subset
  augmentation: crop+flip+colour_jitter+grey
  encoder: cnn
  steps: 1200
  learning_rate: 1e-3
metric: {name: knn_accuracy, goal: maximize}
