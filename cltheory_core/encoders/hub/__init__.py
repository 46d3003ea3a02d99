"""Pretrained models from a Hugging Face hub. Their libraries load only when one is asked for."""
