"""A station's side of secure aggregation, and every rule by which it refuses to go on."""

import hashlib
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from google.protobuf.message import DecodeError, Message

from fedrs_common import storage
from fedrs_common.credentials.kits import Kit
from fedrs_common.privacy import masks, shamir
from fedrs_common.privacy.graph import Graph
from fedrs_common.privacy.masks import ProtocolError
from fedrs_common.protocol import adverts
from fedrs_common.tensors import Arrays, Tensors
from fedrs_proto.v1 import secure_pb2 as pb
from fedrs_proto.v1.coordinator_pb2 import PHASE_SURVEY, PHASE_TRAIN, Task

FORMAT = 1
_NONCE = bytes(12)  # Each envelope has a key of its own.


class SecureSum:
    """A station's part in a secure sum. It saves its secrets after every step, so that either side can restart."""

    def __init__(self, kit: Kit, station: int, commitment: str, folder: Path, *, min_cohort: int, once: bool) -> None:
        """With `once`, the station's update is the same in every round, and so may enter only one sum."""
        self._kit = kit
        self._station = station
        self._commitment = commitment
        self._folder = folder
        self._min_cohort = min_cohort
        self._once = once

    def respond(self, task: Task, parts: Mapping[str, Arrays]) -> Message:
        """Take any step but the one that sends tensors."""
        match task.secure.WhichOneof("step"):
            case "terms":
                return self._advertise(task, masks.parts_hash(parts))
            case "adverts":
                return self._share(task)
            case "survivors":
                return self._confirm(task)
            case "confirmations":
                return self._unmasking_shares(task)
        raise ProtocolError("this run uses secure aggregation, and the task asks for an answer without it")

    def _advertise(self, task: Task, parts_hash: bytes) -> pb.Advert:
        step = task.secure
        try:
            terms = pb.Terms.FromString(step.terms)
        except DecodeError:
            raise ProtocolError("the terms of the sum cannot be read") from None
        same = (terms.commitment, terms.phase, terms.round, masks.sum_id(step.terms))
        _require(same == (self._commitment, task.phase, task.round, step.sum), "the terms are not those of this task")
        _require(self._station in terms.cohort, "this station is not in the cohort")
        _require(len(set(terms.cohort)) == len(terms.cohort), "the cohort lists a station twice")
        _require(len(terms.cohort) >= self._min_cohort, f"the cohort is smaller than {self._min_cohort}")
        kept = self._load(task)
        if kept.terms != step.terms:
            self._require_unspent(task)
            own = pb.PrivateKeys(**{key: secrets.token_bytes(32) for key in ("sealing", "masking", "signing", "seed")})
            kept = pb.Secrets(terms=step.terms, parts_hash=parts_hash, own=own)
            self._save(task, kept)
        return adverts.advertise(self._kit, _public(kept.own, self._min_cohort), step.sum + kept.parts_hash)

    def _share(self, task: Task) -> pb.Envelopes:
        kept, graph = self._resume(task)
        context, near = task.secure.sum + kept.parts_hash, graph.neighbourhood(self._station)
        shown = task.secure.adverts.by_station
        _require(set(shown) <= near, "it was sent the keys of a station that is not its neighbour")
        peers = {peer: adverts.verified(shown[peer], peer, self._kit.authority_pem, context) for peer in shown}
        peers[self._station] = _public(kept.own, self._min_cohort)
        _require(len(peers) >= graph.threshold, "too few of its neighbours sent keys")
        masks.require_distinct(kept.own.masking, peers)
        if not kept.peers:
            seeds, keys = (shamir.split(s, peers, graph.threshold) for s in (kept.own.seed, kept.own.masking))
            for peer, public in peers.items():
                kept.peers[peer].CopyFrom(public)
                cipher = self._cipher(kept, peer, sender=self._station, holder=peer)
                kept.sent.by_station[peer] = cipher.encrypt(_NONCE, seeds[peer] + keys[peer], None)
            self._save(task, kept)
        _require(dict(kept.peers) == peers, "it has already shared its secrets with other neighbours")
        return pb.Envelopes(by_station={p: sealed for p, sealed in kept.sent.by_station.items() if p != self._station})

    def terms(self, task: Task) -> pb.Terms:
        """Return the terms that the station signed for the task's sum."""
        kept, _ = self._resume(task)
        return pb.Terms.FromString(kept.terms)

    def mask(self, task: Task, parts: Mapping[str, Arrays], produce: Callable[[pb.Terms], Tensors]) -> Tensors:
        """Add the masks to the integers that `produce` gives. It is called only once the task has been checked."""
        kept, graph = self._resume(task)
        envelopes = {**task.secure.envelopes.by_station, self._station: kept.sent.by_station.get(self._station, b"")}
        _require(not kept.masked, "it has used these masks, and a second use would give away the difference")
        _require(masks.parts_hash(parts) == kept.parts_hash, "the model is not the one that its cohort signed for")
        _require(set(envelopes) <= set(kept.peers), "it was sent shares from a station whose keys it has not seen")
        _require(len(envelopes) >= graph.threshold, "too few of its neighbours sent shares")
        wire = produce(pb.Terms.FromString(kept.terms))
        pairs = [
            masks.pairwise(self._station, kept.own.masking, peer, kept.peers[peer].masking, task.secure.sum)
            for peer in envelopes.keys() - {self._station}
        ]
        masks.apply(wire, [(kept.own.seed, 1), *pairs])
        kept.shares.update(envelopes)
        kept.masked = True
        self._save(task, kept)
        return wire

    def _confirm(self, task: Task) -> pb.Confirmation:
        kept, graph = self._resume(task)
        survivors = set(task.secure.survivors.stations)
        _require(kept.masked and self._station in survivors, "this station is not among the survivors")
        _require(survivors <= set(pb.Terms.FromString(kept.terms).cohort), "a survivor is not in the cohort")
        near = survivors & graph.neighbourhood(self._station)
        _require(near <= set(kept.shares), "a survivor never sent its shares")
        fewest = max(kept.peers[peer].min_cohort for peer in near)
        _require(len(survivors) >= fewest and graph.supports(survivors, survivors), "too few survived")
        if not kept.HasField("confirmed"):
            self._require_unspent(task)
            # Both records reach the disk before the signature leaves.
            kept.confirmed.stations.extend(sorted(survivors))
            self._save(task, kept)
        _require(set(kept.confirmed.stations) == survivors, "it has already confirmed other survivors")
        storage.write_json(self._spent_file(task), FORMAT, {"round": task.round})
        signer = Ed25519PrivateKey.from_private_bytes(kept.own.signing)
        return pb.Confirmation(signature=signer.sign(masks.survivor_statement(task.secure.sum, survivors)))

    def _unmasking_shares(self, task: Task) -> pb.SecretShares:
        kept, graph = self._resume(task)
        _require(kept.HasField("confirmed"), "it has confirmed no survivors")
        survivors, agreeing = set(kept.confirmed.stations), 0
        statement = masks.survivor_statement(task.secure.sum, survivors)
        for peer, signature in task.secure.confirmations.by_station.items():
            if peer in survivors and peer in kept.peers:
                with suppress(InvalidSignature, ValueError):
                    Ed25519PublicKey.from_public_bytes(kept.peers[peer].signing).verify(signature, statement)
                    agreeing += 1
        _require(agreeing >= graph.threshold, "too few of its neighbours confirmed the same survivors")
        shares = pb.SecretShares()
        for sender, envelope in kept.shares.items():
            with suppress(InvalidTag):  # That sender's other holders may still be enough.
                both = self._cipher(kept, sender, sender=sender, holder=self._station).decrypt(_NONCE, envelope, None)
                seed_share, key_share = both[: shamir.SHARE_BYTES], both[shamir.SHARE_BYTES :]
                shares.by_station[sender] = seed_share if sender in survivors else key_share
        return shares

    def _cipher(self, kept: pb.Secrets, peer: int, *, sender: int, holder: int) -> AESGCM:
        purpose = b"fedrs envelope %d to %d" % (sender, holder) + masks.sum_id(kept.terms)
        return AESGCM(masks.agree(kept.own.sealing, kept.peers[peer].sealing, purpose))

    def _require_unspent(self, task: Task) -> None:
        """Training is seeded, so two sums of one round over different survivors would give away an update."""
        file = self._spent_file(task)
        if task.phase != PHASE_SURVEY and file.exists():
            again = task.round <= storage.read_json(file, FORMAT)["round"] or (self._once and task.phase == PHASE_TRAIN)
            _require(not again, "this answer has already entered a sum")

    def _spent_file(self, task: Task) -> Path:
        return self._folder / f"confirmed-{task.phase}.json"

    @property
    def confirmed_round(self) -> int:
        """The last round in which the station's update entered a sum, or 0."""
        file = self._spent_file(Task(phase=PHASE_TRAIN))
        return int(storage.read_json(file, FORMAT)["round"]) if file.exists() else 0

    def _resume(self, task: Task) -> tuple[pb.Secrets, Graph]:
        kept = self._load(task)
        _require(bool(kept.terms) and masks.sum_id(kept.terms) == task.secure.sum, "it has no keys for this sum")
        terms = pb.Terms.FromString(kept.terms)
        _require(terms.round == task.round, "the sum belongs to another round")
        return kept, Graph(terms.cohort, task.secure.sum)

    def _load(self, task: Task) -> pb.Secrets:
        file = self._folder / f"secrets-{task.phase}.json"
        return pb.Secrets.FromString(
            bytes.fromhex(storage.read_json(file, FORMAT)["secrets"]) if file.exists() else b""
        )

    def _save(self, task: Task, kept: pb.Secrets) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        storage.write_json(
            self._folder / f"secrets-{task.phase}.json", FORMAT, {"secrets": kept.SerializeToString().hex()}
        )


def _public(own: pb.PrivateKeys, min_cohort: int) -> pb.Keys:
    return pb.Keys(
        sealing=masks.public_key(own.sealing),
        masking=masks.public_key(own.masking),
        signing=Ed25519PrivateKey.from_private_bytes(own.signing).public_key().public_bytes_raw(),
        seed_hash=hashlib.sha256(own.seed).digest(),
        min_cohort=min_cohort,
    )


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise ProtocolError(otherwise)
