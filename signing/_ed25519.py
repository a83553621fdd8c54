"""Ed25519 verification that gives the loader's answer."""

_P = 2**255 - 19
_ORDER_8 = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826


def small_order(point: bytes) -> bool:
    """OpenSSL accepts such a point as a key or as a signature's R, and libsodium does not."""
    y = int.from_bytes(point, "little") % 2**255 % _P
    return y in (0, 1, _P - 1, _ORDER_8, _P - _ORDER_8)


def is_valid(signature: bytes, message: bytes, public_key: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    if small_order(public_key) or small_order(signature[:32]):
        return False
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, message)
    except InvalidSignature:
        return False
    return True
