"""Model files of earlier formats. They are the user's, so they are upgraded as they are read and never rewritten."""

from fedrs_common.storage import Stored


def upgraded(header: Stored) -> Stored:
    """Write down how the model reads files, which earlier formats left to the release that its run began under.

    Format 1 is of release 1, which took a file's numbers as they are stored. Format 2 names the release.
    Neither read a product's metadata.
    """
    if header.format < 3 and isinstance(reader := header.get("reader"), dict):
        reader["as_stored"] = reader.pop("release", header.format) == 1
        reader["ignores_products"] = True
    return header
