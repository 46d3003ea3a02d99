"""From a trial's parameters to its validated configuration, analysers and warnings."""
