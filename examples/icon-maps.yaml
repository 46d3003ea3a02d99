# Digits in two dimensions, by seven settings of one loss. docs/icon.md has the results.
name: icon-maps
seeds: 3
parameters:
  objective: icon
  icon.preset: [pca, sne, tsne, umap, infonce, supcon, cross_entropy]
  icon.perplexity: 10
  icon.k: 15           # umap-learn's default n_neighbors
  dataset: digits
  augmentation_strength: 0.2
  d: 2
  N: 256
  encoder: mlp
  mlp.width: 128
  learning_rate: 3e-3
overrides:
  - {when: {icon.preset: pca}, set: {encoder: linear, learning_rate: 1e-2}}
analysers: [embedding_map, clustering]
