"""Lists of names on the command line."""

from tickcore.errors import UsageError


def split_names(lists: list[str] | None) -> list[str]:
    """Names as people type them: `a,b`, `a, b`, or q's `` `a`b ``."""
    words = (word.strip() for text in lists or () for word in text.replace("`", ",").split(","))
    return [word for word in words if word]


def chosen_names(flag: str, lists: list[str] | None) -> list[str]:
    """For a flag that narrows a job, where an unset shell variable must not come to mean everything."""
    names = split_names(lists)
    if lists and not names:
        raise UsageError(f"{flag} names nothing. Leave it out to take everything.")
    return names
