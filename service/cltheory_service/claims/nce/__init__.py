"""Claims about noise-contrastive estimation."""
