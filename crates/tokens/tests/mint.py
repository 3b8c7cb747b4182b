#!/usr/bin/python3
"""Makes keys and tokens with PyJWT, for tests and the benchmark.

    mint.py FOLDER jwks KEY...   prints the key set
    mint.py FOLDER sign          prints a token for each line of standard input

A key is named for its algorithm, as in RS256 or ES256-old, and the name is its
`kid`. It is made on first use and kept in FOLDER, with its public half in
NAME.pub.pem. A line of input is a JSON object:

    claims   the payload, to which nothing is added
    key      the key's name; RS256 by default
    secret   text to sign with by HMAC, in place of a key
    alg      another algorithm than the key's, or "none"
    header   more fields for the header; null removes one
"""

import json
import sys
from functools import cache
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt import PyJWS
from jwt.algorithms import HMACAlgorithm, get_default_algorithms


class AnySecret(HMACAlgorithm):
    """Takes a public key as the secret too, which PyJWT rightly would not."""

    def prepare_key(self, key: str) -> bytes:
        return key.encode()


def algorithm_of(name: str) -> str:
    return name.partition("-")[0]


def generate(algorithm: str) -> Any:
    if algorithm == "EdDSA":
        return ed25519.Ed25519PrivateKey.generate()
    if algorithm == "ES256":
        return ec.generate_private_key(ec.SECP256R1())
    if algorithm == "ES384":
        return ec.generate_private_key(ec.SECP384R1())
    if algorithm == "ES512":
        return ec.generate_private_key(ec.SECP521R1())
    return rsa.generate_private_key(65537, 2048)


@cache
def private_key(folder: Path, name: str) -> Any:
    path = folder / f"{name}.pem"
    if path.exists():
        return pem.load_pem_private_key(path.read_bytes(), None)
    key = generate(algorithm_of(name))
    form, clear = pem.PrivateFormat.PKCS8, pem.NoEncryption()
    path.write_bytes(key.private_bytes(pem.Encoding.PEM, form, clear))
    public = key.public_key().public_bytes(
        pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo
    )
    (folder / f"{name}.pub.pem").write_bytes(public)
    return key


def jwk(folder: Path, name: str) -> dict[str, Any]:
    algorithm = algorithm_of(name)
    public = private_key(folder, name).public_key()
    fields = json.loads(get_default_algorithms()[algorithm].to_jwk(public))
    return {**fields, "kid": name, "alg": algorithm, "use": "sig"}


def sign(folder: Path, order: dict[str, Any]) -> str:
    name = order.get("key", "RS256")
    signer = PyJWS()
    key: Any
    if "secret" in order:
        algorithm, key = order.get("alg", "HS256"), order["secret"]
        signer.unregister_algorithm("HS256")
        signer.register_algorithm("HS256", AnySecret(AnySecret.SHA256))
    else:
        algorithm = order.get("alg", algorithm_of(name))
        key = None if algorithm == "none" else private_key(folder, name)
    fields = {"kid": name, **order.get("header", {})}
    header = {k: value for k, value in fields.items() if value is not None}
    payload = json.dumps(order["claims"]).encode()
    return str(signer.encode(payload, key, algorithm, header))


def main() -> None:
    match sys.argv[1:]:
        case [folder, "jwks", *names]:
            keys = [jwk(Path(folder), name) for name in names]
            print(json.dumps({"keys": keys}))
        case [folder, "sign"]:
            for line in sys.stdin.readlines():
                print(sign(Path(folder), json.loads(line)))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
