"""Claims about contrastive learning on natural images."""
