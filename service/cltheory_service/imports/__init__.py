"""Results that were made elsewhere: a table of runs, or another home's sweep as a bundle."""
