"""Which of a host's features count the packets that arrived damaged."""

CHECKSUM_ERRORS = "isegcsum/s"
DAMAGE_FEATURES = (CHECKSUM_ERRORS, "all_rxfram/s", "iseg/s")


def damage_rates(*features: float | None) -> tuple[float, float]:
    """Damaged packets and TCP segments a second, from DAMAGE_FEATURES in order."""
    checksums, frames, segments = (it if it and it > 0 else 0 for it in features)
    return checksums + frames, segments
