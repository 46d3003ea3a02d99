# Does DCL's gain over NT-Xent shrink as N grows? docs/objectives.md has the results.
#
# It needs the CIFAR-10 subset of docs/data.md, uploaded as cifar10_subset.
name: decoupling
seeds: 5
parameters:
  objective: [ntxent, dcl]
  N: [8, 32, 128, 512]
  samples: 80000
  learning_rate: 1e-3 * sqrt(N / 64)
  temperature: 0.1
  d: 128
  dataset: cifar10_subset
  encoder: cnn
  projector: mlp
  projector_width: 256
analysers: [probe]
metric: {name: knn_accuracy, goal: maximize}
