"""Writing Delta log entries with deletion vectors, which the deltalake package can only read."""

import json
import struct

Z85_ALPHABET = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def make_deletion_vector(rows):
    """Return the protocol's inline form: a portable roaring bitmap of `rows`, encoded in Z85."""
    bitmap = struct.pack(f"<IQIIIHHI{len(rows)}H", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16, *rows)
    padded = bitmap + bytes(-len(bitmap) % 4)
    words = struct.unpack(f">{len(padded) // 4}I", padded)
    encoded = "".join(Z85_ALPHABET[word // 85**power % 85] for word in words for power in range(4, -1, -1))
    return {
        "storageType": "i",
        "pathOrInlineDv": encoded,
        "sizeInBytes": len(bitmap),
        "cardinality": len(rows),
    }


def read_first_add_action(table):
    lines = (table / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return next(action["add"] for action in map(json.loads, lines) if "add" in action)


def write_commit(table, version, removed_file, *added_files):
    actions = [{"remove": removed_file | {"dataChange": True}}, *({"add": file} for file in added_files)]
    (table / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def delete_rows_by_vector(table, rows):
    """Delete `rows` from the only file of a `table` that has one commit."""
    file = read_first_add_action(table)
    write_commit(table, 1, {"path": file["path"]}, file | {"deletionVector": make_deletion_vector(rows)})
