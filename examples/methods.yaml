# The methods for large batches, with the recipe of objectives.yaml. See docs/objectives.md.
#
# It needs the CIFAR-10 subset of docs/data.md, uploaded as cifar10_subset.
name: methods
seeds: 3
parameters:
  objective: [dcl, debiased, moco, dino, sigreg, ntxent]
  temperature: 0.2
  debiased.hardness: 0.5
  dino.small_views: [0, 4]
  sigreg.small_views: 4
  d: 128
  N: 64
  dataset: cifar10_subset
  projector: mlp
  projector_width: 256
  steps: 1200
overrides:
  - when: {objective: ntxent}
    set: {encoder: vit, vit.width: 64, vit.depth: 2, vit.heads: 2, vit.patch: 8}
analysers: [probe, spectrum]
metric: {name: knn_accuracy, goal: maximize}
