# Does a neural energy normalise itself, with each kind of noise? docs/nce.md has the results.
name: nce-neural
seeds: 4
parameters:
  objective: nce
  nce.energy: neural
  nce.noise: [gaussian, uniform, mixture]
  nce.noise_ratio: 4
  mlp.width: 32
  dataset: gaussian_mixture
  dataset.components: 5
  dataset.separation: 0.9
  d: 2
  N: 8000
