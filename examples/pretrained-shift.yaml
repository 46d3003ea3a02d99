# Does a pretrained model's Gaussianity survive a shift of domain, from photographs to sketches?
#
# These are the pretrained trials of pretrained.yaml, measured on line drawings of the same images.
# It needs cltheory[pretrained], cifar10_subset and cifar10_sketches.
# docs/pretrained.md shows how to make the sketches, and has the results.
name: pretrained-shift
seeds: 1
parameters:
  dataset: cifar10_subset
  encoder: pretrained
  pretrained.model: [facebook/dinov2-small, timm/resnet34.tv_in1k]
  d: [384, 512]        # With no projector, d is the number of features.
  projector: none
  steps: 0
together: [pretrained.model, d]
analysers:
  - gaussianity: {dataset: cifar10_sketches, inputs: clean, samples: 1000}
