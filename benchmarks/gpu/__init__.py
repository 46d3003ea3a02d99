"""The GPU check, which needs only a checkout and PyTorch. docs/gpus.md describes it."""

CUDA_TESTS = CORE_TESTS, CARD_TESTS = "tests/core", "tests/workers/test_card.py"
"""Where CUDA tests may be. The second reads the card's free memory, so it runs alone."""
