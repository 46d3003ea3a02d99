# Are a self-supervised model's features more Gaussian than a supervised model's?
#
# Nothing trains: each frozen model embeds 1,000 CIFAR-10 test images at its own 224 pixels, and so
# does the same architecture with random weights. docs/pretrained.md has the figures.
#
# It needs cltheory[pretrained], and the first 10,000 training and 2,000 test images of CIFAR-10,
# uploaded as cifar10_subset. docs/data.md shows how to make that file.
name: pretrained
seeds: 1
parameters:
  dataset: cifar10_subset
  encoder: pretrained
  pretrained.model: [facebook/dinov2-small, timm/resnet18.a1_in1k]
  pretrained.weights: [pretrained, random]
  projector: none
  d: 384
  steps: 0
overrides:
  # With no projector, d is the number of features.
  - {when: {pretrained.model: timm/resnet18.a1_in1k}, set: {d: 512}}
analysers:
  - gaussianity: {inputs: clean, samples: 1000}
