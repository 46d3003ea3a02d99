# Four objectives on one encoder: which embeddings are Gaussian, and does that predict accuracy?
#
#   cltheory scaling SWEEP -m knn_accuracy --by d --best-over learning_rate
#   cltheory relation SWEEP -m knn_accuracy --against anderson_mean --plot relation.png
name: digits
notes: Three contrastive objectives and a supervised one, on scikit-learn's digits.
seeds: 3
parameters:
  objective: [infonce, ntxent, regularised, supervised]
  temperature: 0.2
  augmentation_strength: 0.3
  d: [4, 8, 16]
  N: 64
  dataset: digits
  encoder: mlp
  mlp.width: 128
  steps: 400
  learning_rate: [1e-3, 1e-2]
analysers: [gaussianity, alignment, gaussian_model, probe]
analyse_at: [50, 200]
metric: {name: knn_accuracy, goal: maximize}
