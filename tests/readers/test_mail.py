"""Decoding messages, and reading the common mailbox layouts."""

import mailbox
from email.message import EmailMessage

import pytest

import nbayes
from nbayes.readers.formats import mail
from tests.support import read_jsonl, run_cli, run_config, write_config


def make_message(body="привет мир", subject="Счёт за май", **content):
    message = EmailMessage()
    message["From"] = "Café <shop@example.com>"
    message["Subject"] = subject
    message.set_content(body, **content)
    return message


def make_multipart_message():
    message = make_message()
    message.add_alternative("<p>привет</p>", subtype="html")
    message.add_attachment(b"\xff" * 99, maintype="image", subtype="png")
    message.add_attachment("a log", filename="log.txt")
    return message


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "message",
    [
        make_message(cte="base64"),
        make_message(cte="quoted-printable", charset="koi8-r"),
        make_message(cte="8bit", charset="windows-1251"),
        make_message("<style>p{}</style><p>при<b>вет</b></p><p>&#1084;ир</p>", subtype="html"),
        make_multipart_message(),
    ],
    ids=range(5),
)
def test_message_is_decoded(message, line_end):
    subject, sender, text, _ = map(
        bytes.decode, mail.parse_message(bytes(message).replace(b"\n", line_end), None)
    )
    assert (subject, sender, text.split()) == ("Счёт за май", "Café <shop@example.com>", ["привет", "мир"])


def test_stub_plain_text_alternative_is_skipped():
    message = make_message("See the page.")
    message.add_alternative("<p>Your parcel is on its way.</p>", subtype="html")
    assert mail.parse_message(bytes(message), None)[2].strip() == b"Your parcel is on its way."


def test_malformed_message_still_yields_its_text():
    content = (
        b"From: caf\xe9\nSubject: =?bogus?b?!?=\nContent-Type: multipart/mixed; charset=none\n\nna\xefve"
    )
    assert mail.parse_message(content, None)[1:3] == ("café".encode(), "naïve".encode())


@pytest.mark.parametrize(
    "layout", ["eml", "bare", "mbox", "mboxes", "thunderbird", "apple", "maildir", "maildir++"]
)
def test_mailbox_layouts_yield_the_same_rows(read_input, write_file, tmp_path, layout):
    root = tmp_path / "mail"
    rows = [("ham", "one"), ("ham", "From here: two"), ("spam", "three")]
    root.mkdir()
    for number, (label, text) in enumerate(rows):
        if layout in ("eml", "bare"):
            extension = ".eml" if layout == "eml" else ""
            write_file(f"mail/{label}/{number}{extension}", bytes(make_message(text)))
        elif layout == "maildir":
            mailbox.Maildir(root / label).add(make_message(text))
            write_file(f"mail/{label}/tmp/draft", bytes(make_message("unfinished")))
        elif layout == "maildir++":
            mailbox.Maildir(root / "box").add_folder(label).add(make_message(text))
        else:
            path_templates = {
                "mbox": "{}/all",
                "mboxes": "{}.mbox",
                "thunderbird": "{}",
                "apple": "{}.mbox/mbox",
            }
            path = root / path_templates[layout].format(label)
            write_file(
                f"mail/{label}.mbox/table_of_contents" if layout == "apple" else f"mail/{label}.msf", "index"
            )
            path.parent.mkdir(exist_ok=True)
            box = mailbox.mbox(path)
            box.add(make_message(text))
            box.close()
    result = read_input(root / "box" if layout == "maildir++" else root)
    assert result.schema.text == ("subject", "sender", "text")
    assert sorted((row[0], row[3].strip(">\n")) for row in result.rows) == sorted(rows)


@pytest.mark.parametrize("size", [7, 100, 10_000])
def test_mbox_is_split_as_the_mailbox_package_splits_it(tmp_path, size):
    box = mailbox.mbox(tmp_path / "box")
    for number in range(9):
        box.add(make_message(f"From me\n\nnumber {number}"))
    box.flush()
    content = (tmp_path / "box").read_bytes()
    chunks = [content[:200], *(content[offset : offset + size] for offset in range(200, len(content), size))]
    messages = list(mail.iter_messages(chunks))
    assert [message.strip() for *_, message in messages] == [
        box.get_bytes(key, True).strip() for key in box.iterkeys()
    ]
    assert all(content[:offset].count(b"\n") + 1 == line for offset, line, _ in messages)
    box.close()


def test_mail_model_scores_growing_mbox_stdin_and_plain_text(write_file, tmp_path):
    for label, text in (("ham", "lunch today"), ("spam", "cheap pills")):
        write_file(f"mail/{label}/1.eml", bytes(make_message(text, cte="base64")))
    config_path = write_config(tmp_path, data="mail", keep="subject")
    for text in ("cheap", "lunch"):
        box = mailbox.mbox(tmp_path / "new" / "in.mbox")
        box.add(make_message(text, subject=text))
        box.close()
        run_config(config_path)
    rows = [row for path in sorted((tmp_path / "out").glob("*.jsonl")) for row in read_jsonl(path)]
    assert [(row["subject"], row["prediction"]) for row in rows] == [("cheap", "spam"), ("lunch", "ham")]
    stdin_result = run_cli(
        "predict", "-", "--model", tmp_path / "m", input=make_message("pills", cte="base64").as_string()
    )
    assert (stdin_result.stdout.count("\n"), '"spam"' in stdin_result.stdout) == (1, True)
    assert nbayes.load(tmp_path / "m").predict(["pills"])[0]["prediction"] == "spam"
