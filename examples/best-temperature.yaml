# On digits, at equal samples: how does the error fall with d and N, and how does the best temperature move?
#
#   cltheory scaling SWEEP -m "1 - knn_accuracy" --by d,N --best-over temperature --plot error.pdf
#   cltheory scaling SWEEP -m "1 - knn_accuracy" --by N --where d=16 --best-over temperature --plot error.tex
name: best-temperature
seeds: 6
parameters:
  dataset: digits
  encoder: mlp
  mlp.width: 64
  mlp.depth: 1
  d: [4, 8, 16]
  N: [16, 32, 64, 128]
  temperature: [0.02, 0.05, 0.12, 0.3, 0.75, 2]
  samples: 16000
  learning_rate: 5e-3 * sqrt(N / 64)
  schedule: cosine
analysers: [probe]
metric: {name: 1 - knn_accuracy}
