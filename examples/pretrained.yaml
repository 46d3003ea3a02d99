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
  pretrained.model: [facebook/dinov2-small, timm/resnet34.tv_in1k]
  d: [384, 512]        # With no projector, d is the number of features.
  pretrained.weights: [pretrained, random]
  projector: none
  steps: 0
together: [pretrained.model, d]
analysers:
  - gaussianity: {inputs: clean, samples: 1000}
