# From which d do N free vectors form a regular simplex? docs/exact.md has the results.
name: simplex
seeds: 3
parameters:
  encoder: table
  objective: infonce
  temperature: 0.5
  N: [8, 16]
  d: [2, 3, 4, 6, 7, 8, 12, 14, 15, 16]
metric: {name: table_loss}
