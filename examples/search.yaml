# Which temperature and learning rate give the best features on digits?
#
# The search chooses on validation data, and the ranking reports the untouched test half beside it.
name: search
method: bayes
run_cap: 16
seeds: 2
metric: {name: "knn_accuracy:validation", goal: maximize}
early_terminate: {type: hyperband, min_iter: 1, eta: 2}
analyse_at: [100, 200]
parameters:
  dataset: digits
  encoder: mlp
  d: 16
  N: 4 * d
  temperature: {distribution: log_uniform_values, min: 0.05, max: 2}
  learning_rate: {distribution: log_uniform_values, min: 1e-4, max: 3e-2}
  steps: 400
analysers: [probe]
