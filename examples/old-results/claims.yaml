# For `cltheory claims SWEEP --file claims.yaml`. The first is true of the table, and the second is not.
claims:
  - name: square_root
    metric: err
    by: N
    where: {method: baseline}
    exponent: {near: -0.5, within: 0.05}
  - name: ours_is_never_worse
    metric: err
    between: method
    baseline: baseline
    difference: {at_most: 0}
