"""The one number that two parties compare before they work together."""

PROTOCOL = 3
"""It rises with any change to a message, a key of the plan, or the way in which an answer is worked out."""


def mismatch(own_side: str, other_side: str, theirs: int) -> str | None:
    """Say which side to upgrade, unless the other speaks this side's protocol."""
    if theirs == PROTOCOL:
        return None
    older, newer = (other_side, own_side) if theirs < PROTOCOL else (own_side, other_side)
    return f"{older} speaks an older protocol than {newer}. Upgrade fedrs on {older}."
