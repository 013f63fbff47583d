"""Values as words for a terminal."""


def plain(text: object) -> str:
    """One line in which nothing can move the cursor, change colours or reorder what is shown."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))
