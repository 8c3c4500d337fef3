"""Checks that the data is complete enough for a reproduction, before anything is trained."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from towers.errors import InputError
from towers.reproduce import fetching, inventory, published
from towers.reproduce.baseline import Baseline
from towers.reproduce.inventory import SplitStatus
from towers.system.files import local_path
from towers.task import Json


@dataclass(frozen=True)
class CheckedData:
    """`flags` point a run at the data. `gaps` has one sentence per missing part."""

    training: SplitStatus
    held_out: SplitStatus
    flags: Json
    gaps: list[str]


def check_data(baseline: Baseline, altered: Json, chosen: Collection[str]) -> CheckedData:
    """Find the data set and read it. Without --partial_data, any gap is an `InputError`.

    `altered` are the flags that are not as the recipe has them. Those in `chosen` were given
    now; the others come from the run being resumed, and are overridden by what --data_root holds.
    """
    layout, partial = baseline.layout, altered.get("partial_data", False)
    given = {name: value for name, value in altered.items() if name in chosen}
    splits = {"train": layout.training, "eval": layout.held_out}
    official = [split for role, split in splits.items() if f"{role}_data" not in given]
    if len(official) < len(splits) and not partial:
        raise InputError(
            "The data comes from --data_root. To put --train_data or --eval_data in its place, add "
            "--partial_data; the report will say so."
        )
    if official and "data_root" not in given:
        raise InputError(f"--data_root is needed: the folder that holds {layout.title}.")
    data_root = local_path(given.get("data_root", ""), "data_root").absolute()
    wanted = [need for need in baseline.needs if need.flag not in given]
    if given.get("download"):
        if "data_root" not in given:
            raise InputError("--download needs --data_root: the folder to download into.")
        unnamed = [need for need in wanted if need.flag not in altered]
        fetching.fetch_missing(layout, official, unnamed, data_root)
    root = inventory.find_root(layout, data_root)

    def refuse(gaps: Sequence[str], usable: bool) -> None:
        if gaps and not (usable and partial):
            fault = "does not hold all of" if root.is_dir() else "is not a folder. It should hold"
            advice = "Download what is missing, and unpack it there."
            if fetching.missing_downloads(official, wanted, root, data_root):
                advice += " --download does that for the files that need no sign-in."
            if usable:
                advice += " Or add --partial_data to go on; the report will say so."
            listed = "\n  ".join([f"{root} {fault} {layout.title}.", *gaps])
            raise InputError(f"{listed}\n{advice}")

    flags = inventory.find_needs(wanted, [root, data_root] if "data_root" in given else [])
    lacking = [
        f"Missing: {need.file}, for --{need.flag}. Source: {need.download}"
        for need in wanted
        if need.flag not in flags and need.flag not in altered
    ]
    # Reading can take minutes, so whatever is plainly absent is reported first.
    usable = all(inventory.is_readable(split, root) for split in official)
    refuse([*inventory.absent_parts(official, root), *lacking], usable)

    statuses = {}
    for role, split in splits.items():
        labels, images = given.get(f"{role}_data"), given.get(f"{role}_images", "")
        status = statuses[role] = (
            inventory.stand_in(split, labels, images, training=role == "train")
            if labels
            else inventory.inspect_split(split, root, images, training=role == "train")
        )
        flags |= {f"{role}_data": status.labels, f"{role}_images": status.images}
    others = (published.mismatch(Path(flags[n.flag]), n.file) for n in wanted if n.flag in flags)
    gaps = [*statuses["train"].gaps, *statuses["eval"].gaps, *lacking, *filter(None, others)]
    refuse(gaps, usable=True)
    return CheckedData(statuses["train"], statuses["eval"], flags, gaps)
