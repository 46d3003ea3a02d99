# On digits, at equal samples: how does the error fall with d and N, and how does the best temperature move?
#
#   cltheory scaling SWEEP -m "1 - knn_accuracy:embedding" --by d,N --best-over temperature --plot error.pdf
#   cltheory scaling SWEEP -m "1 - knn_accuracy:embedding" --by N --where d=8 \
#       --best-over temperature --best-by rankme --plot optimum.tex
#
# The validation half of digits has 180 samples, too few for an accuracy to place the optimum between
# the grid's points. RankMe needs no labels, and is smooth enough. The figures are in docs/questions.md.
name: best-temperature
seeds: 4
parameters:
  dataset: digits
  augmentation: gaussian_channel
  augmentation_strength: 0.3
  encoder: mlp
  mlp.width: 64
  mlp.depth: 1
  d: [4, 8, 16]
  N: [16, 64, 256]
  temperature: [0.02, 0.05, 0.12, 0.3, 0.75, 2]
  samples: 16000
  learning_rate: 5e-3 * sqrt(N / 64)
  schedule: cosine
analysers: [{probe: {both_layers: true}}, spectrum]
metric: {name: "1 - knn_accuracy:embedding"}
