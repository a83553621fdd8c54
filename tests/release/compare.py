"""What a release gave must still be there. Main may add to it."""

# Written for people, or meant to change: such a field keeps only its name and its type.
FREE = {
    *("message", "instruction", "known", "needed", "hint", "note", "cause", "detail", "text"),
    *("markdown", "title", "description", "semanticVersion", "verifier_revision"),
}


def losses(old, new, free=FREE, path=""):
    """Each place where the JSON value `new` lacks or changes something of `old`."""
    if path.endswith("/driver/rules"):  # SARIF's results refer to them by ID, so main may add some
        old, new = ({rule["id"]: rule for rule in each} for each in (old, new))
    if type(old) is not type(new):
        if old is not None or path.rpartition("/")[2] not in free:
            yield f"{path}: {old!r} became {new!r}"
    elif isinstance(old, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{path}/{key} is gone"
            elif key != "version" or not path.endswith(("/tool", "/driver", "/verifier")):
                yield from losses(value, new[key], free, f"{path}/{key}")
    elif isinstance(old, list):
        if len(old) != len(new):
            yield f"{path}: {len(old)} items became {len(new)}"
        for number, pair in enumerate(zip(old, new, strict=False)):
            yield from losses(*pair, free, f"{path}/{number}")
    elif old != new and path.rpartition("/")[2] not in free:
        yield f"{path}: {old!r} became {new!r}"


def assert_kept(old, new, free=FREE):
    lost = list(losses(old, new, free))
    assert not lost, "\n".join(lost)
