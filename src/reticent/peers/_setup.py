"""A new network: its file, and keys for the sites that bring none."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reticent._errors import PolicyError, suggest
from reticent.peers._documents import parse_document, toml_text, write_documents
from reticent.peers._keys import new_keys, read_public_key
from reticent.peers._network import Network

NETWORK_FILE = "network.toml"


def create_network(
    folder: Path,
    problem: Mapping[str, Any],
    features: Mapping[str, object],
    sites: Mapping[str, Mapping[str, Any]],
    graph: object,
    public_keys: Sequence[Path] = (),
    colluding: int | None = None,
) -> Network:
    """Write the files, unless any exists or the network is invalid. `sites` lack only keys."""
    known = dict(map(read_public_key, public_keys))
    if len(known) < len(public_keys):
        raise PolicyError("Two of the public keys are for the same site. Give one a site.")
    for name in known.keys() - sites.keys():
        raise PolicyError(f"A public key is for {name!r}, which is no site. {suggest(name, sites)}")
    documents: dict[str, bytes] = {}
    for name in sites:
        if name not in known:
            keys = new_keys(name)
            known[name] = keys.public.hex()
            documents |= keys.documents()
    values = {
        "run": secrets.token_hex(4),
        "graph": graph,
        "colluding": colluding,
        "problem": problem,
        "features": features,
        "sites": {name: {**site, "public_key": known[name]} for name, site in sites.items()},
    }
    text = toml_text(
        "Public. Every site needs the same copy; docs/guides/peers.md has the keys.", values
    )
    network = Network(parse_document(text, NETWORK_FILE))
    write_documents(folder, documents | {NETWORK_FILE: text})
    return network
