# CLIP against SigLIP on pairs whose mutual information is known. docs/pairs.md has the results.
name: two-towers
seeds: 3
parameters:
  dataset: paired_gaussian
  objective: [clip, siglip]
  N: [16, 64, 256]
  d: 16
  mlp.width: 128
  samples: 256000
  schedule: cosine
  learning_rate: 3e-3
analysers: [retrieval, information, spectrum]
metric: {name: recall_at_1, goal: maximize}
