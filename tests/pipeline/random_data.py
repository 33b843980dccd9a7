"""Seeded settings, labels, keys and texts for `test_combinations.py`, with their spellings in exports."""

import itertools
import random
import re
import unicodedata
from datetime import UTC, datetime

from tests.pipeline.reference_model import TrainingRow

DAY_SECONDS = 86400
# The last label of each set is an obsolete name, which occurs only if `rename` is set.
LABEL_SETS = [
    ("1", "2", "3", "9"),
    ("+ve", "-ve", "=same", "@old"),
    ("true", "false", "non défini"),
    ("007", "7", "1.1", "1.10", "8"),
    ("sport/tennis", "sport/vélo", "news/café", "news/résumé"),
    ("café", "Müller, K", 'say "no"', "Señor"),
]
KEY_FORMATS = [
    lambda index: str(1001 + index),
    lambda index: "00" * (index % 2) + str(1 + index // 2),  # 7 and 007 are different keys
    lambda index: f"{1 + index // 2}.1" + "0" * (index % 2),  # and so are 1.1 and 1.10
    lambda index: "+-=@"[index % 4] + f"T{index}",
    lambda index: f"clé-{index}",
]
CLASS_WORDS = [
    ("refund", "payment", "charged", "receipt"),
    ("password", "login", "locked", "account"),
    ("parcel", "courier", "delayed", "tracking"),
    ("crash", "freeze", "screen", "update"),
]
TEXT_TEMPLATES = ["{}", "{}", "{}, thanks", '"{}" again', "{}\nsecond line", "Total {}", "={}", "{} 日本語"]
FOOTER_LIKE_TEXTS = [
    "Balance on my invoice is wrong",
    "Total garbage",
    "Why was a fee added to my invoice total",
    "Generated reports are empty",
    "3 rows are missing from my export",
]
MARKER = re.compile(r"zq[a-j]{4}x")


class RandomData:
    """The source of all random values of one scenario."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        *self.labels, self.obsolete_label = LABEL_SETS[seed % len(LABEL_SETS)]
        self._format_key = KEY_FORMATS[seed % len(KEY_FORMATS)]
        self._key_indexes = itertools.count()
        self._marker_indexes = itertools.count()
        self.timestamp = int(datetime(2020, 1, 5, tzinfo=UTC).timestamp())
        self.rename = {}
        self.settings = self._choose_settings()

    def flip_coin(self, probability=0.5):
        return self.random.random() < probability

    def advance_clock(self, seconds=1):
        self.timestamp += seconds
        return self.timestamp

    def _choose_settings(self):
        choose = self.random.choice
        settings = {
            "method": choose(["auto", "multinomial"]),
            "latest_by": choose([None, "id", "ticket", "ticket"]),
            "time": choose([None, None, "updated"]),
            "weight": choose([None, "importance"]),
            "levels": "/" if "/" in self.obsolete_label else None,
            "shards": choose([None, 2]),
            "target_precision": choose([None, 0.4]),  # reachable with few held-out rows
        }
        if self.flip_coin():
            self.rename = {self.obsolete_label: self.labels[0]}
            settings["rename"] = [f"{self.spell_value(self.obsolete_label)}={self.labels[0]}"]
        # The textbook methods hold out a fifth of the rows, which here is too few to reach two targets.
        if self.flip_coin() and (settings["method"] == "auto" or not settings["target_precision"]):
            settings["target_recall"] = {self.spell_value(self.labels[1]): 0.2}
        return {name: value for name, value in settings.items() if value}

    def spell_value(self, value):
        """Return one of the spellings that exports give to the label or key `value`."""
        spellings = [value, value + "\u00a0", f" {value} ", unicodedata.normalize("NFD", value)]
        if re.fullmatch(r"[1-9]\d*", value):
            spellings += [f"{value}.0"] * 2
        if value in ("true", "false"):
            spellings += [value.title(), value.upper()]
        return self.random.choice(spellings)

    def spell_timestamp(self, timestamp):
        moment = datetime.fromtimestamp(timestamp, UTC)
        return self.random.choice([moment.isoformat(), f"{moment:%Y-%m-%d %H:%M:%S}", str(timestamp)])

    def create_marker(self):
        """Return a new word that matches `MARKER`. All have the same length."""
        digits = f"{next(self._marker_indexes):04}"
        return "zq" + digits.translate(str.maketrans("0123456789", "abcdefghij")) + "x"

    def create_text(self, class_index, marker, templates=TEXT_TEMPLATES):
        words = self.random.sample(CLASS_WORDS[class_index] * 2, 7)
        return self.random.choice(templates).format(" ".join([*words, marker]))

    def create_training_rows(self, row_count, reusable_keys):
        """Return rows of all classes, of which one is mislabelled and some have one of `reusable_keys`."""
        rows = []
        mislabelled_index = self.random.randrange(row_count)
        for index in range(row_count):
            class_index = index % len(self.labels)
            label = self.labels[(class_index + (index == mislabelled_index)) % len(self.labels)]
            if label in self.rename.values() and self.flip_coin(0.7):
                label = self.obsolete_label
            is_update = reusable_keys and self.flip_coin(0.4)
            # Only a time column can make a row older than the rows that were delivered before it.
            age_days = self.random.choice([0, 0, 10]) if "time" in self.settings else 0
            marker = self.create_marker()
            row = TrainingRow(
                key=self.random.choice(reusable_keys) if is_update else self.create_key(),
                timestamp=self.advance_clock() - age_days * DAY_SECONDS,
                marker=marker,
                text=self.create_text(class_index, marker),
                label=None if self.flip_coin(0.05) else label,
                true_label=self.labels[class_index],
                weight=self.random.choice([0, *[1, 2, 3] * 5]) if "weight" in self.settings else 1,
            )
            rows.append(row)
        return rows

    def create_footer_like_row(self):
        """Return an unlabelled row. Its marker occurs nowhere."""
        text = self.random.choice(FOOTER_LIKE_TEXTS)
        return TrainingRow(self.create_key(), self.advance_clock(), self.create_marker(), text, None, None, 1)

    def create_key(self):
        return self._format_key(next(self._key_indexes))

    def create_inbox_texts(self, is_plain_text=False):
        """Return texts with markers, and perhaps a last one that resembles a footer or a labelled line."""
        templates = ["{}", "Total {}"] if is_plain_text else TEXT_TEMPLATES
        texts = [
            self.create_text(self.random.randrange(len(self.labels)), self.create_marker(), templates)
            for _ in range(self.random.randint(2, 5))
        ]
        if self.flip_coin(0.7):
            texts.append("refund\tplease" if is_plain_text else self.random.choice(FOOTER_LIKE_TEXTS))
        return texts
