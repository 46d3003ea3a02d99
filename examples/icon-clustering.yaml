# Three ways to cluster digits with one loss and no labels, with and without debiasing.
# docs/icon.md has the results.
name: icon-clustering
seeds: 5
parameters:
  objective: icon
  icon.preset: [infonce_clustering, kmeans, spectral]
  icon.debias: [0, 0.5]
  dataset: digits
  d: 10                # the number of clusters
  N: 256
  encoder: mlp
  mlp.width: 128
  learning_rate: 3e-3
overrides:
  # Its graph is that of one fixed batch, so the batch is large.
  - {when: {icon.preset: spectral}, set: {N: 1024, steps: 200}}
analysers: [clustering, embedding_map]
