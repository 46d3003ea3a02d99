# The CIFAR-10 columns of Table 1 in Betser, Gofer, Levi and Gilboa, arXiv 2602.24012.
# They report a norm_cv of 0.09 for contrastive training and 0.50 for supervised, and AD means of
# 0.43 and 3.3.
#
# NEEDS A GPU, and has not been run to the end: only a few steps have been, on a CPU.
# d, N, the temperature, the optimiser and the epochs are those of the synthetic columns, and the
# augmentations SimCLR's for CIFAR. The authors' own for these columns may differ.
name: table1-resnet18
seeds: 3
parameters:
  objective: [infonce, supervised]
  temperature: 0.1
  dataset: cifar10
  encoder: resnet18
  d: 256
  N: 128
  epochs: 100
  precision: bfloat16
  learning_rate: 1e-3
  augmentation: crop+flip+colour_jitter+grey
  augmentation_strength: 1
  colour_jitter.brightness: 0.4
  colour_jitter.contrast: 0.4
  colour_jitter.saturation: 0.4
  colour_jitter.hue: 0.1
  grey.probability: 0.2
analysers:
  - gaussianity: {samples: 5000}
  - alignment
  - probe
  - spectrum
