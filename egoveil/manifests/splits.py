"""Seeded splits, balanced by hours. What belongs together never parts, and nothing ever moves."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from egoveil.errors import UsageError
from egoveil.manifests.balance import Array, best_of, deal

Label = tuple[str, ...]  # a video's split in each family of its scheme

FOLD = {"train": 0.5, "val": 0.25, "test": 0.25}
SCHEMES: dict[str, dict[str, dict[str, float]]] = {
    "ego4d": {
        "em": {"train": 0.6, "val": 0.2, "test": 0.2},
        "fho": {"train": 0.4, "val": 0.3, "test": 0.3},
        "av": {"train": 0.7, "val": 0.15, "test": 0.15},
    },
    "epic": {"epic": {"train": 0.73, "test_seen": 0.2, "test_unseen": 0.07}},
    "folds": {"fold_1": FOLD, "fold_2": FOLD, "fold_3": FOLD},
}
# Scenes are dealt into quarters. Each fold tests on another one.
QUARTERS: list[Label] = [
    ("test", "train", "train"),
    ("val", "test", "train"),
    ("train", "val", "test"),
    ("train", "train", "val"),
]
TRAIN, SEEN, UNSEEN = ("train",), ("test_seen",), ("test_unseen",)
FEWEST_PEOPLE_FOR_UNSEEN = 3
MET_WITHIN = 0.01


@dataclass(frozen=True, slots=True)
class Item:
    video_uid: str
    duration_s: float
    person: str
    ties: tuple[str, ...] = ()  # videos with any tie in common stay together


@dataclass(frozen=True)
class Share:
    family: str
    split: str
    videos: int
    seconds: float
    share: float
    wanted: float

    @property
    def met(self) -> bool:
        return abs(self.share - self.wanted) <= MET_WITHIN

    def __str__(self) -> str:
        return f"{self.family} {self.split} has {self.share:.1%} of the time, not {self.wanted:.0%}"


@dataclass(frozen=True)
class Assignment:
    labels: dict[str, Label]
    torn: list[str]  # videos left out, because they are tied to two splits that are both fixed


@dataclass(slots=True)
class Unit:
    """Videos that cannot be parted."""

    label: Label | None
    clan: Hashable  # the same for units that share a person, however indirectly
    videos: list[str] = field(default_factory=list)
    people: dict[str, None] = field(default_factory=dict)  # a set that keeps its order
    seconds: float = 0.0


class Sets:
    """Disjoint sets of keys. Each has at most one label."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        self._labels: dict[Hashable, Label] = {}

    def root(self, key: Hashable) -> Hashable:
        while (parent := self._parents.get(key, key)) != key:
            self._parents[key] = key = self._parents.get(parent, parent)
        return key

    def label(self, key: Hashable) -> Label | None:
        return self._labels.get(self.root(key))

    def agree(self, keys: Iterable[Hashable], label: Label | None) -> bool:
        return len({label, *map(self.label, keys)} - {None}) <= 1

    def join(self, keys: Sequence[Hashable], label: Label | None) -> None:
        first, *others = roots = [self.root(key) for key in keys]
        for root in roots:
            label = self._labels.pop(root, label)
        self._parents.update((root, first) for root in others if root != first)
        if label:
            self._labels[first] = label


def check_scheme(scheme: str, seed: int = 0) -> None:
    if scheme not in SCHEMES:
        raise UsageError(f"There is no scheme {scheme!r}. Choose {', '.join(SCHEMES)}.")
    if seed < 0:
        raise UsageError("Give a seed of 0 or more.")


def is_label(scheme: str, label: Label) -> bool:
    families = SCHEMES[scheme].values()
    if scheme == "folds":
        return label in QUARTERS
    return len(label) == len(families) and all(x in y for x, y in zip(label, families, strict=True))


def assign(
    items: Iterable[Item],
    scheme: str,
    seed: int,
    kept: Mapping[str, Label] | None = None,
    history: Iterable[Item] = (),
) -> Assignment:
    """The order of the items does not matter. Those in `kept` stay where they are.

    `history` is the kept videos as they were then. Even those that are absent now hold their
    scenes and people in place.
    """
    check_scheme(scheme, seed)
    kept = kept or {}
    ordered = sorted(items, key=lambda item: (item.video_uid not in kept, item.video_uid))
    units, torn = gather(ordered, kept, history, by_person=scheme == "epic")
    random = np.random.default_rng(seed)
    if scheme == "epic":
        choose_unseen(units, random)
        choose_seen([unit for unit in units if unit.label != UNSEEN], total_s(units), random)
    elif scheme == "folds":
        choose_quarters(units, random)
    else:
        choose_by_family(units, SCHEMES[scheme].values(), random)
    labels = {uid: unit.label for unit in units if unit.label for uid in unit.videos}
    return Assignment(labels, torn)


def gather(
    items: Sequence[Item], kept: Mapping[str, Label], history: Iterable[Item], *, by_person: bool
) -> tuple[list[Unit], list[str]]:
    scenes, clans = Sets(), Sets()

    def admit(item: Item) -> bool:
        label = kept.get(item.video_uid)
        keys = [*item.ties, ("video", item.video_uid)]
        kin = [("person", item.person), *keys]
        side = label and (UNSEEN if label == UNSEEN else TRAIN)
        if not scenes.agree(keys, label) or (by_person and not clans.agree(kin, side)):
            return False
        scenes.join(keys, label)
        if by_person:
            clans.join(kin, side)
        return True

    for item in history:
        admit(item)
    torn = {item.video_uid for item in items if not admit(item)}
    units: dict[Hashable, Unit] = {}
    for item in items:
        if item.video_uid not in torn:
            key = ("video", item.video_uid)
            if (unit := units.get(root := scenes.root(key))) is None:
                label = UNSEEN if clans.label(key) == UNSEEN else scenes.label(key)
                clan = None if clans.label(key) else clans.root(key)
                unit = units[root] = Unit(label, clan)
            unit.videos.append(item.video_uid)
            unit.people[item.person] = None
            unit.seconds += item.duration_s
    return list(units.values()), sorted(torn)


def total_s(units: Iterable[Unit]) -> float:
    return sum(unit.seconds for unit in units)


def lengths(units: Iterable[Unit]) -> Array:
    return np.array([unit.seconds for unit in units], float)


def held_by(units: Sequence[Unit], labels: Iterable[Label]) -> Array:
    return np.array([total_s(unit for unit in units if unit.label == label) for label in labels])


def choose_by_family(
    units: Sequence[Unit], families: Iterable[dict[str, float]], random: np.random.Generator
) -> None:
    free = [unit for unit in units if not unit.label]
    columns = []
    for place, shares in enumerate(families):
        names = list(shares)
        held = [total_s(u for u in units if u.label and u.label[place] == name) for name in names]
        bins = deal(lengths(free), np.array(held, float), np.array([*shares.values()]), random)
        columns.append([names[number] for number in bins])
    for unit, *label in zip(free, *columns, strict=True):
        unit.label = tuple(label)


def choose_quarters(units: Sequence[Unit], random: np.random.Generator) -> None:
    free = [unit for unit in units if not unit.label]
    bins = deal(lengths(free), held_by(units, QUARTERS), np.full(4, 0.25), random)
    for unit, number in zip(free, bins, strict=True):
        unit.label = QUARTERS[number]


def choose_unseen(units: Sequence[Unit], random: np.random.Generator) -> None:
    """Set whole people aside. Only those who are new can be."""
    clans = defaultdict(list)
    for unit in units:
        clans[unit.clan].append(unit)
    placed = clans.pop(None, [])
    if len({person for unit in units for person in unit.people}) < FEWEST_PEOPLE_FOR_UNSEEN:
        return
    share = SCHEMES["epic"]["epic"]["test_unseen"]
    (unseen_s,) = held_by(placed, [UNSEEN])
    held = np.array([total_s(placed) - unseen_s, unseen_s])
    seconds = np.array([total_s(clan) for clan in clans.values()])
    bins = deal(seconds, held, np.array([1 - share, share]), random)
    for clan, unseen in zip(clans.values(), bins, strict=True):
        for unit in clan if unseen else ():
            unit.label = UNSEEN


def choose_seen(units: Sequence[Unit], all_s: float, random: np.random.Generator) -> None:
    """Each person gives a like share to the test, and keeps something in training."""
    trained = {person for unit in units if unit.label == TRAIN for person in unit.people}
    free = []
    for unit in (units[number] for number in random.permutation(len(units))):
        if unit.label is None and not trained.issuperset(unit.people):
            unit.label = TRAIN
            trained.update(unit.people)
        elif unit.label is None:
            free.append(unit)
    test_s = SCHEMES["epic"]["epic"]["test_seen"] * all_s
    share = test_s / (total_s(units) or 1)
    owed: dict[str, float] = defaultdict(float)
    for unit in units:
        owed[next(iter(unit.people))] += unit.seconds * (share - (unit.label == SEEN))

    def start() -> Array:
        bins, left = np.zeros(len(free), int), dict(owed)
        for number in random.permutation(len(free)).tolist():
            person = next(iter(free[number].people))
            if free[number].seconds < 2 * left[person]:
                bins[number] = 1
                left[person] -= free[number].seconds
        if not bins.any() and not held[1]:
            bins[lengths(free).argmin()] = 1
        return bins

    held, wanted = held_by(units, [TRAIN, SEEN]), np.array([total_s(units) - test_s, test_s])
    for unit, test in zip(free, best_of(start, lengths(free), held, wanted, random), strict=True):
        unit.label = SEEN if test else TRAIN


def shares_of(scheme: str, videos: Iterable[tuple[Label, float]]) -> list[Share]:
    """What each split got, from each video's label and seconds."""
    counts: Counter[tuple[int, str]] = Counter()
    seconds: dict[tuple[int, str], float] = defaultdict(float)
    all_s = 0.0
    for label, duration_s in videos:
        all_s += duration_s
        for key in enumerate(label):
            counts[key] += 1
            seconds[key] += duration_s
    return [
        Share(family, split, counts[n, split], seconds[n, split], seconds[n, split] / all_s, wanted)
        for n, (family, shares) in enumerate(SCHEMES[scheme].items() if all_s else ())
        for split, wanted in shares.items()
    ]
