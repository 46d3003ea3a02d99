# Under translation and noise, does the exact optimum whiten the frequencies that it keeps?
# docs/gupa.md has the results.
#
# It needs cifar10_subset, as examples/objectives.yaml does.
name: gupa-whitening
seeds: 3
parameters:
  objective: gupa
  temperature: 0.05
  dataset: [cifar10_subset, matched_noise]
  matched_noise.like: cifar10_subset
  greyscale: true
  augmentation: circular_crop+added_noise
  added_noise.sd: 0.03
  augmentation_strength: 1
  d: 128
  N: 512
  encoder: waterfilling
analysers: [sensitivity]
