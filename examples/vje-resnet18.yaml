# VJE on CIFAR-10, by the recipe of Oji and Fieguth, arXiv 2602.05639, who report 88.08% kNN.
#
# NOT YET RUN TO THE END: only a few steps have been, on a CPU. It needs a GPU.
# The augmentations are SimSiam's for CIFAR, and may differ from the authors'.
name: vje-resnet18
seeds: 3
parameters:
  objective: vje
  dataset: cifar10
  encoder: resnet18
  projector: none
  d: 512
  N: 256
  epochs: 200
  precision: bfloat16
  optimiser: sgd
  nesterov: true
  learning_rate: 0.05
  weight_decay: 5e-4
  warmup: 0.05                    # 10 epochs
  schedule: cosine
  augmentation: crop+flip+colour_jitter+grey
  augmentation_strength: 1
  crop.min_area: 0.2
  colour_jitter.brightness: 0.4
  colour_jitter.contrast: 0.4
  colour_jitter.saturation: 0.4
  colour_jitter.hue: 0.1
  grey.probability: 0.2
analysers:
  - probe
  - linear_probe
  - spectrum
  - posterior: {outliers: cifar100}
metric: {name: knn_accuracy, goal: maximize}
