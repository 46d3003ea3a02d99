# Where does the sigmoid loss put free pairs? docs/exact.md has the results.
#
# The paper's scale t is 1/temperature, and the bias is -t. At N = 10, theory puts the
# thresholds at t = 1.751 and 0.693, which are the temperatures 0.571 and 1.443.
name: sigmoid
seeds: 3
parameters:
  encoder: table
  objective: siglip
  siglip.learn_temperature: false
  N: 10
  d: 10
  temperature: [0.4, 0.5, 0.56, 0.59, 0.7, 0.8333, 1, 1.25, 1.41, 1.47, 1.7, 2]
metric: {name: table_pair_cosine}
