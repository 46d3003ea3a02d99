"""Claims about the embeddings that InfoNCE trains."""
