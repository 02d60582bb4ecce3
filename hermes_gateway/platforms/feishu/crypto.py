"""What an Encrypt Key does to webhook requests: AES-256-CBC, and a signature that is a plain hash."""

import base64
import hashlib

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

PADDING = PKCS7(128)


def cipher(encrypt_key: str, iv: bytes) -> Cipher[modes.CBC]:
    return Cipher(algorithms.AES(hashlib.sha256(encrypt_key.encode()).digest()), modes.CBC(iv))


def decrypt(encrypt_key: str, encrypted: str) -> bytes:
    """Decrypt the base64 text of an event. Raise `ValueError` if the key or the text is wrong."""
    data = base64.b64decode(encrypted)
    decryptor, unpadder = cipher(encrypt_key, data[:16]).decryptor(), PADDING.unpadder()
    return unpadder.update(decryptor.update(data[16:]) + decryptor.finalize()) + unpadder.finalize()


def signature(encrypt_key: str, timestamp: str, nonce: str, body: bytes) -> str:
    return hashlib.sha256((timestamp + nonce + encrypt_key).encode() + body).hexdigest()
