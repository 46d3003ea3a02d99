# VJE on CIFAR-10, by the recipe of Oji and Fieguth, arXiv 2602.05639, who report 88.08% kNN.
#
# NEEDS A GPU, and has not been run to the end: only a few steps have been, on a CPU.
# For the authors' moving-average target, set vje.target: ema and vje.target_momentum: 0.996.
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
  weight_decay: 5e-4              # Not on biases or normalisation layers.
  warmup: 0.05                    # 10 epochs
  schedule: cosine
  augmentation: crop+flip+colour_jitter+grey+blur+solarise
  augmentation_strength: 1
  crop.min_area: 0.2
  colour_jitter.brightness: 0.4
  colour_jitter.contrast: 0.4
  colour_jitter.saturation: 0.4
  colour_jitter.hue: 0.1
  grey.probability: 0.2
  blur.probability: 1             # The two views differ.
  blur.second_probability: 0.1
  solarise.probability: 0
  solarise.second_probability: 0.2
analysers:
  - probe
  - linear_probe
  - spectrum
  - posterior: {outliers: cifar100}
metric: {name: knn_accuracy, goal: maximize}
