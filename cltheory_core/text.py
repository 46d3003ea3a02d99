"""The one place that decides how bytes become text."""

import charset_normalizer


def encoding_of(content: bytes, *legacy: str) -> str:
    """UTF-8, or UTF-16 or UTF-32 after a byte order mark, or else the `legacy` one that fits.

    Content that fits none is called UTF-8, so that decoding it fails at the byte at fault.
    """
    # With empty chunks the library asks only what decodes. Its guess at the most natural reading
    # takes short UTF-8, such as a lone euro sign, for a legacy encoding.
    allowed = ["utf_8", "utf_16", "utf_32", *legacy]
    found = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=allowed, preemptive_behaviour=False
    ).best()
    return found.encoding if found and found.encoding != "utf_8" else "utf_8_sig"
