# Where do VJE's views stop attracting? At nu = 1 and d = 32, the threshold is a variance of 3.2.
#
#   cltheory scaling SWEEP -m mean_angle --by vje.fixed_variance
name: vje-threshold
seeds: 4
parameters:
  objective: vje
  vje.variance: fixed
  vje.fixed_variance: [0.01, 0.1, 1, 4, 16]
  vje.samples: 0                  # No noise and no KL term, so that only the likelihood acts.
  vje.beta: 0
  augmentation_strength: 0.2
  d: 32
  N: 64
  dataset.dim: 64
  mlp.width: 64
analysers: [posterior, spectrum]
