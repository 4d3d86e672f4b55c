"""A masked sum that release 1 left half done. Its pairs' masks were not bound to their ids."""

from pathlib import Path

from fedrs_common import tensor_file
from fedrs_proto.v1.secure_pb2 import Seal

_FORMAT = 2


def upgrade(folder: Path) -> None:
    """If every station survived, those masks cancel and the sum still opens. Otherwise it counts as lost."""
    for file in folder.glob("seal-*.safetensors"):
        masked, header = tensor_file.read(file, _FORMAT)
        if header.format == 1:
            seal = Seal.FromString(bytes.fromhex(header["seal"]))
            if set(seal.keys) != set(seal.survivors):
                header["model"] = ["lost"]  # A sum is opened only for the version of the model that it names.
            tensor_file.write(file, _FORMAT, masked, header)
