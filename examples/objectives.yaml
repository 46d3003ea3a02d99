# Every objective on one small network, with one recipe. docs/objectives.md has the results.
#
# It needs the first 10,000 training and 2,000 test images of CIFAR-10, uploaded as
# cifar10_subset. docs/data.md shows how to make that file.
name: objectives
notes: Ten objectives on the CIFAR-10 subset, each at its defaults.
seeds: 3
parameters:
  objective: [vje, simsiam, byol, vicreg, barlow_twins, sigreg, infonce, ntxent, regularised, supervised]
  temperature: 0.2
  augmentation_strength: 0.5
  d: 128
  N: 64
  dataset: cifar10_subset
  encoder: cnn
  projector: mlp
  projector_width: 256
  steps: 1200
  learning_rate: 1e-3
overrides:
  - when: {objective: vje}          # Its inference network sits on the features themselves.
    set: {projector: none}
  - when: {objective: regularised}  # Its entropy needs N > d.
    set: {d: 32}
analysers: [probe, linear_probe, spectrum, gaussianity, posterior]
metric: {name: knn_accuracy, goal: maximize}
