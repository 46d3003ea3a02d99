# Which frequencies does the exact optimum keep, under each of the paper's augmentations?
# As there, a clean image is held against an augmented one. docs/gupa.md has the results.
#
# It needs cifar10_subset, as examples/objectives.yaml does.
name: gupa-augmentations
seeds: 3
parameters:
  objective: gupa
  temperature: 0.05
  dataset: cifar10_subset
  greyscale: true
  augmentation:
    - added_noise
    - circular_crop+added_noise
    - linear_jitter+added_noise
    - ideal_blur+added_noise
    - gaussian_blur+added_noise
  added_noise.sd: 0.03
  augmentation_strength: 1
  anchor: clean
  d: 32
  N: 512
  encoder: waterfilling
analysers: [allocation, sensitivity, probe]
