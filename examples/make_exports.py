"""Write the invented exports that the tutorial and the recipes use: `python make_exports.py DIRECTORY`.

They are seeded, and put together from model-written phrases, so accuracy on them says nothing of real data.
"""

import csv
import random
import sqlite3
import sys
from contextlib import closing
from email.message import EmailMessage
from pathlib import Path

rng = random.Random(0)

OPENINGS = ["", "Hello.", "Hi there.", "Good morning.", "Sorry to bother you.", "Second time asking."]
CLOSINGS = ["", "Thanks.", "Please help.", "It is urgent.", "Any news?", "Let me know soon."]
VAGUE = ["Can someone call me?", "I have a question.", "This is still not solved.", "Who can I talk to?"]
SHOPS = {
    "groceries": (["FRESHMART", "CORNER GROCER", "GREEN BASKET"], 45),
    "transport": (["CITY TRANSIT", "RAILWAY TICKETS", "QUICKFUEL"], 25),
    "eating out": (["CAFE CENTRAL", "NOODLE BAR", "PIZZA OVEN"], 18),
    "housing": (["RENT FLAT", "WATER WORKS", "POWER GRID"], 600),
}
MAIL = {
    "ham": ("team", "meeting agenda notes review draft budget minutes lunch schedule report"),
    "spam": ("offers", "winner prize free claim cheap bonus unsubscribe lottery deal credit"),
}
FILLER = "the your please today this week for now about with here our new"


def generate_tickets(source, ticket_numbers, day):
    """One in twelve says too little to be sure of, and one in a hundred has the wrong team."""
    lines = (Path(__file__).parent / "tickets" / source).read_text("utf-8").splitlines()
    sentences = [line.split("\t") for line in lines]
    for number in ticket_numbers:
        team, text = rng.choice(sentences)
        text = rng.choice(VAGUE) if rng.random() < 1 / 12 else text
        yield {
            "id": f"T{number}",
            "created": day,
            "channel": rng.choice(["mail", "chat", "phone"]),
            "message": f"{rng.choice(OPENINGS)} {text} {rng.choice(CLOSINGS)}".strip(),
            "team": rng.choice(sentences)[0] if rng.random() < 0.01 else team,
        }


def generate_payments(count):
    for number in range(count):
        fraud = rng.random() < 0.02
        yield {
            "id": f"P{number}",
            "amount": round(rng.lognormvariate(4.6 if fraud else 3.5, 0.8), 2),
            "device": rng.choices(["known", "new"], [1, 3] if fraud else [6, 1])[0],
            "place": rng.choices(["home", "abroad"], [1, 1] if fraud else [9, 1])[0],
            "label": "fraud" if fraud else "fine",
        }


def generate_statement(count):
    for _ in range(count):
        category = rng.choice(list(SHOPS))
        shops, median_amount = SHOPS[category]
        amount = f"-{median_amount * rng.lognormvariate(0, 0.5):,.2f}".translate(str.maketrans(",.", ".,"))
        yield {
            "Date": f"{rng.randint(1, 28):02}.{rng.randint(1, 12):02}.2026",
            "Payee": f"{rng.choice(shops)} #{rng.randint(1000, 9999)}",
            "Amount": f"{amount} EUR",
            "Category": category,
        }


def generate_message(label):
    sender, words = MAIL[label]
    choices = f"{words} {FILLER} {FILLER}".split()
    message = EmailMessage()
    message["From"] = f"{rng.choice([sender, 'info'])}@example.com"
    message["Subject"] = " ".join(rng.choices(choices, k=4)).capitalize()
    message.set_content(f"<p>{' '.join(rng.choices(choices, k=12))}</p>", subtype="html", cte="base64")
    return message.as_string()


def write_csv(path, rows, omitted_column=None, delimiter=","):
    rows = list(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        names = [name for name in rows[0] if name != omitted_column]
        writer = csv.DictWriter(file, names, extrasaction="ignore", delimiter=delimiter, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main(directory):
    monday = list(generate_tickets("train.tsv", range(1, 3001), "2027-01-04"))
    write_csv(directory / "tickets/2027-01-04.csv", monday)
    write_csv(directory / "2027-01-05.csv", generate_tickets("train.tsv", range(3001, 3501), "2027-01-05"))
    write_csv(
        directory / "unsorted.csv", generate_tickets("train.tsv", range(3501, 3601), "2027-01-06"), "team"
    )
    write_csv(directory / "payments.csv", generate_payments(8000))
    write_csv(directory / "later-payments.csv", generate_payments(4000))
    write_csv(directory / "statement.csv", generate_statement(300), delimiter=";")
    write_csv(directory / "new-statement.csv", generate_statement(3), "Category", ";")
    (directory / "mail").mkdir(exist_ok=True)
    for label in MAIL:
        messages = (f"From - Mon Jan  4 08:00:00 2027\n{generate_message(label)}\n" for _ in range(150))
        (directory / f"mail/{label}.mbox").write_text("".join(messages))
    (directory / "new.eml").write_text(generate_message("spam"))
    with closing(sqlite3.connect(directory / "warehouse.db")) as database, database:
        database.execute("DROP TABLE IF EXISTS tickets")
        database.execute("CREATE TABLE tickets (id, created, channel, message, team)")
        database.executemany("INSERT INTO tickets VALUES (:id, :created, :channel, :message, :team)", monday)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
