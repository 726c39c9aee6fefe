"""Small generated files in the layout of Mulan's sets."""

import numpy as np

from disco.datasets.multilabel import SETS


def write_multilabel(folder, name, *, sparse=False, rows=100):
    """All labels are one fair coin, of which the inputs say nothing. Returns each split's table."""
    folder.mkdir(parents=True, exist_ok=True)
    sizes, rng, tables = SETS[name], np.random.default_rng(0), {}
    header = [f"@relation {name}", ""]
    header += [f"@attribute {at} numeric" for at in range(sizes.inputs)]
    header += [f"@attribute A.A{at} {{0,1}}" for at in range(sizes.labels)]
    for split in ("train", "test"):
        coins = rng.integers(2, size=(rows, 1)).repeat(sizes.labels, axis=1)
        tables[split] = np.hstack([rng.integers(3, size=(rows, sizes.inputs)), coins])
        lines = [
            "{" + ",".join(f"{at} {row[at]}" for at in np.flatnonzero(row)) + "}"
            if sparse
            else ",".join(map(str, row))
            for row in tables[split]
        ]
        (folder / f"{name}-{split}.arff").write_text("\n".join([*header, "", "@data", *lines, ""]))
    return tables
