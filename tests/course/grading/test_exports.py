"""Who sent what, in folders and zips. Each notebook is a blank copy, which needs no kernel."""

import sys
import tempfile
from pathlib import Path

import pytest
from course_files import BLANKS, as_bytes, grade, load, table, write_tree, zipped
from hypothesis import given, settings
from hypothesis import strategies as st

from minigrad.course.grading import files
from minigrad.course.grading.files import Lister
from minigrad.course.grading.submissions import discover

WORK, NAME = as_bytes(load(BLANKS[4])), BLANKS[4].name
BLACKBOARD = "hw_4_{}_attempt_2025-03-0{}-23-59-00{}".format


def found(root, depth=None):
    with tempfile.TemporaryDirectory() as scratch:
        return discover(Lister(Path(scratch), 1, skip=set()).files(root), root.name, depth)


def rows_of(tmp_path, sent, *options):
    """The rows for an export, which are the same for the zip as for the unpacked folder."""
    (tmp_path / "export.zip").write_bytes(zipped(sent))
    tables = []
    for root in tmp_path / "export.zip", write_tree(tmp_path / "export", sent):
        grade(root, "--seed=1", "--overwrite", "--no-sandbox", *options)  # no code is run
        tables.append(table(tmp_path / "grades"))
    assert tables[0] == tables[1]
    return tables[0]


def marked(rows):
    return [(row["student"], row["lesson"] == "4") for row in rows]


@pytest.mark.parametrize("above", ["", "export/hw4/", "a/b/c/d/"])
def test_a_folder_for_each_student_gives_a_row_for_each(above, tmp_path):
    sent = {
        f"ana/{NAME}": WORK,
        "ana/figures/tape.png": "PNG",
        "bo/photo.jpg": "JPEG",
        "bo/photo 2.jpg": "JPEG",
        "cy/": "",
        "di/homework": WORK,
        "ed/work.zip": zipped({f"work/{NAME}": WORK, "__MACOSX/._work": ""}),
        "flo/.DS_Store": "",
        f"gus/minigrad-lessons/exercises/{NAME}": WORK,
        f"gus/minigrad-lessons/exercises/{BLANKS[5].name}": load(BLANKS[5]),
        "hal/work.rar": "Rar!",
        "ida/Submission attachment(s)/week 4/final/mine.ipynb": WORK,
        "ida/tape.png": "PNG",
    }
    rows = rows_of(tmp_path, {above + name: data for name, data in sent.items()}, "--lesson=4")
    assert " ".join(row["student"] for row in rows) == "ana bo cy di ed flo gus hal ida"
    assert " ".join(row["student"] for row in rows if row["score"]) == "ana di ed gus ida"
    assert f"not marked: {above}bo/photo" in rows[1]["notes"] and "not a zip" in rows[7]["notes"]
    assert f"not marked: {above}ida/tape.png" in rows[8]["notes"]
    assert BLANKS[5].name in rows[6]["notes"]


@pytest.mark.parametrize(
    ("sent", "students"),
    [
        ("hw/ana.ipynb hw/bo.png", "ana bo"),
        ("ana.ipynb ana.pdf j.li/ j.wu/x.png readme.txt", "ana j.li j.wu readme"),
        (f"ana/a/{NAME} ana/b/{NAME} bo/a/b/c/x.png", "ana ana bo"),
        (f"ana/exercises/{NAME} ana/helper.py", "ana"),
        (f"{NAME} helper.py", "sent"),
        (f"hw/{NAME} hw/bo.ipynb", "04_accumulation bo"),
        (".ana/hw.ipynb .bo.ipynb .DS_Store .git/config ._cy.ipynb", ".ana .bo"),
        ("Ana_1_assignsubmission_file/a.ipynb Ana_1_assignsubmission_file/b.py", "Ana"),
        ("ana/hw.ipynb ana/hw-Copy1.ipynb bo/hw.ipynb", "ana ana bo"),
        ("notebooks/ana.ipynb notebooks/bo.png", "ana bo"),
        ("ana/hw.ipynb ana/Untitled.ipynb bo/hw.ipynb", "ana ana bo"),
        ("cs_101_202510_hw/ana.ipynb cs_101_202510_hw/bo.ipynb", "ana bo"),
        (f"gradebook_cs_101_202510_hw/{BLACKBOARD('ana', 1, '_a.ipynb')}", "ana"),
        ("hw_4_2024_ana.ipynb hw_4_2024_bo.ipynb", "hw_4_2024_ana hw_4_2024_bo"),
        ("ana/hw_4_1_a.ipynb bo/hw_4_2_a.ipynb", "ana bo"),
        ("hw_04_2024_ana.ipynb hw_04_2024_bo.ipynb", "hw_04_2024_ana hw_04_2024_bo"),
    ],
)
def test_other_arrangements_lose_no_student(sent, students, tmp_path):
    sent = {name: WORK if "ipynb" in name else "x" for name in sent.split()}
    assert [each.student for each in found(write_tree(tmp_path / "sent", sent))] == students.split()


def test_sections_are_pointed_out_and_then_told_apart(tmp_path, capsys):
    sent = {f"all/{name}/{NAME}": WORK for name in ["Monday/ana", "Monday/bo", "Friday/ana"]}
    assert [row["student"] for row in rows_of(tmp_path, sent)] == ["Friday", "Monday", "Monday"]
    assert "--depth" in capsys.readouterr().out
    rows = rows_of(tmp_path, sent, "--depth=3")
    assert [row["student"] for row in rows] == ["Friday/ana", "Monday/ana", "Monday/bo"]


ABOVE = ["", "a/", "a/b/", "c/", ".", ". Doe_1_assignsubmission_file/", "ann_1_2_"]
KINDS = [f"/{NAME}", "/hw.ipynb", "/photo.png", "/", "/deep/er/scan.pdf", ".ipynb", ".pdf", ".zip"]


@settings(max_examples=50)
@given(st.lists(st.tuples(st.sampled_from(ABOVE), st.sampled_from(KINDS)), max_size=9))
def test_every_entry_ends_in_a_row_or_a_note(tmp_path_factory, arranged):
    sent = {f"{above}s{n}s{kind}": "x" for n, (above, kind) in enumerate([("", ".pdf"), *arranged])}
    path = tmp_path_factory.mktemp("any") / "any.zip"
    path.write_bytes(zipped(sent))
    grade(path, "--no-sandbox", status=1)
    said = str(table(path.parent / "grades"))
    assert [n for n in range(len(sent)) if f"s{n}s" not in said] == []


def test_canvas(tmp_path):
    rows = rows_of(
        tmp_path,
        {
            "ruizana_123456_7890123_04.ipynb": WORK,
            "ruizana_LATE_123456_7890456_04-1.ipynb": WORK,
            "ruizana_123456_7890124_tape.png": "PNG",
            "liwei_111_55555_hw_4_2025.zip": zipped({"a/b.ipynb": WORK}),
            "liwei_222_55556_scan.pdf": "%PDF",
            "müllerzoë_333_text.html": "<html>",
            "anon_aB3dE_55557_04.ipynb": WORK,
        },
    )
    assert marked(rows) == [
        ("anon_aB3dE", True),
        ("liwei (111)", True),
        ("liwei (222)", False),
        ("müllerzoë", False),
        ("ruizana", True),
        ("ruizana", True),
    ]
    latest, first = rows[-2:]
    assert latest["file"].endswith("04-1.ipynb") and "as late" in latest["notes"]
    assert latest["notes"].startswith("attempt 2 of 2, the latest.")
    assert first["notes"].startswith("attempt 1 of 2, not the latest.")
    assert "as late" not in first["notes"] and "attempt " not in rows[0]["notes"]
    assert (tmp_path / "grades/feedback/ruizana.txt").read_text().count("This is attempt") == 2


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("शर्माप्रिया", "123456_78901"),
        ("doeann", "12_3"),
        ("o'neil-doe", "1_"),
        ("nguyễnthị", "5_67"),
    ],
)
def test_a_student_of_canvas_stays_one_whatever_her_name_and_id(name, ids, tmp_path):
    rows = rows_of(tmp_path, {f"{name}_{ids}{n}_work-{n}.ipynb": WORK for n in (1, 2)})
    assert [row["student"] for row in rows] == [name, name]
    assert rows[0]["notes"].startswith("attempt 2 of 2") and rows[0]["file"].endswith("-2.ipynb")


@pytest.mark.parametrize("between", ["/", " - "])
def test_brightspace(between, tmp_path, capsys):
    times = ["Sep 9, 2025 126 PM", "Sep 9, 2025 1210 PM", "Sep 10, 2025 926 AM"]
    sent = {f"5101-880 - Ann Doe - {time}{between}hw - 2025.ipynb": WORK for time in times}
    sent[f"5102-880 - Ann Doe - 9 sept. 2025 2126{between}a.ipynb"] = WORK
    sent[f"5103-880 - Bo Ek - Li - Sep 9, 2025 926 PM{between}a.pdf"] = "%PDF"
    rows = rows_of(tmp_path, sent | {"index.html": "<html>"})
    assert [row["student"] for row in rows] == [
        *["Ann Doe (5101)"] * 3,
        "Ann Doe (5102)",
        "Bo Ek - Li",
    ]
    for row, number, time in zip(rows, "321", [times[2], times[0], times[1]]):
        assert row["notes"].startswith(f"attempt {number} of 3") and time in row["file"]
    assert "not a student's: index.html" in capsys.readouterr().out


GRADESCOPE = """---
submission_9001:
  :submitters:
  - :name: Zoë Müller
    :sid: '007'
    :email: zoe@example.com
  - :name: No
    :sid:
    :email: no@example.com
  :created_at: 2025-09-09 21:26:00.000000000 Z
submission_9002:
  :submitters:
  - :name: Bo Ek
"""


def test_gradescope_with_a_group_and_with_folders_that_are_missing(tmp_path, capsys):
    sent = {
        "assignment_1_export/submission_metadata.yml": GRADESCOPE,
        f"assignment_1_export/submission_9001/a/b/{NAME}": WORK,
        f"assignment_1_export/submission_9003/{NAME}": WORK,
    }
    rows = rows_of(tmp_path, sent)
    assert marked(rows) == [
        ("Bo Ek", False),
        ("No", True),
        ("submission_9003", True),
        ("Zoë Müller", True),
    ]
    assert "not a student's: assignment_1_export/submission_m" in capsys.readouterr().out


@pytest.mark.parametrize("text", ["", "a: [", "- a", "a: {':submitters': [b]}"])
def test_gradescope_s_names_are_not_lost_in_silence(text, tmp_path):
    write_tree(tmp_path, {"submission_metadata.yml": text, f"submission_1/{NAME}": WORK})
    with pytest.raises(ValueError, match="names cannot be read from submission_metadata.yml"):
        found(tmp_path)


def test_moodle(tmp_path):
    rows = rows_of(
        tmp_path,
        {
            ". Doe_4006830_assignsubmission_file/mine.ipynb": WORK,
            "Ana Ruiz_4006831_assignsubmission_file/mine.ipynb": WORK,
            "Ana Ruiz_4006831_assignsubmission_onlinetext/onlinetext.html": "<html>",
            "Bo Ek_4006832_assignsubmission_file_/a.ipynb": WORK,
            "Bo Ek_4006832_assignsubmission_file_/b.ipynb": WORK,
            "Participant_7_assignsubmission_file_work.ipynb": WORK,
            "Participant_8_assignsubmission_file_work.docx": zipped({"word/document.xml": ""}),
            "李雷_4006833_assignsubmission_onlinetext_/onlinetext.html": "<html>",
        },
    )
    assert marked(rows) == [
        ("'. Doe", True),
        ("Ana Ruiz", True),
        ("Bo Ek", True),
        ("Bo Ek", True),
        ("Participant (7)", True),
        ("Participant (8)", False),
        ("李雷", False),
    ]
    assert rows[2]["notes"].startswith("one of 2 attempts, in no known order.")


def test_blackboard(tmp_path):
    rows = rows_of(
        tmp_path,
        {
            BLACKBOARD("a_ruiz", 1, ".txt"): "Name: Ana (Annie) Ruiz (a_ruiz)\nAssignment: hw_4\n",
            BLACKBOARD("a_ruiz", 1, "_my work.ipynb"): WORK,
            BLACKBOARD("a_ruiz", 2, ".txt"): "Name: Ana (Annie) Ruiz (a_ruiz)\nAssignment: hw_4\n",
            BLACKBOARD("a_ruiz", 2, "_my work.pdf"): "%PDF",
            BLACKBOARD("bek", 1, "_work.ipynb"): WORK,
            BLACKBOARD("cy", 1, ".txt"): "Name: Cy Young (cy)\n",
        },
    )
    assert marked(rows) == [("a_ruiz", False), ("a_ruiz", True), ("bek", True), ("cy", False)]
    assert rows[0]["notes"].startswith("attempt 2 of 2") and rows[0]["file"].endswith(".pdf")
    assert "not a notebook" in rows[3]["notes"] and rows[3]["file"].endswith("-00.txt")


@pytest.mark.parametrize(
    "names",
    [
        [f"ana/{NAME}", "ana/helper.py", "ana/data/rows.csv"],
        [f"Ana_1_assignsubmission_file/{n}" for n in ["a.ipynb", "helper.py", "data/rows.csv"]],
        [f"ana_123_4567{n}_{name}" for n, name in enumerate(["a.ipynb", "helper-1.py"])],
        [BLACKBOARD("ana", 1, name) for name in ["_a.ipynb", "_helper.py"]],
    ],
)
def test_helpers_go_with_their_notebook_under_their_own_names(names, tmp_path):
    write_tree(tmp_path, dict(zip(names, [WORK, "x", "x"])))
    (submission,) = found(tmp_path)
    *folder, _ = own = submission.sent[submission.file]
    expected = [("helper.py",), ("data", "rows.csv")][: len(names) - 1]
    assert set(submission.sent.values()) == {own, *((*folder, *parts) for parts in expected)}


def test_one_notebook_takes_nothing_from_its_folder(tmp_path):
    (submission,) = found(write_tree(tmp_path, {"ana.ipynb": WORK, "bo.py": "x"}) / "ana.ipynb")
    assert (submission.student, list(submission.sent)) == ("ana", [submission.file])


@pytest.mark.skipif(sys.platform == "win32", reason="makes links")
def test_a_link_is_named_and_not_followed(tmp_path):
    sent = write_tree(tmp_path / "sent", {f"ana/{NAME}": WORK, "bo/": ""})
    (sent / "ana" / "class").symlink_to(sent)
    (sent / "bo" / NAME).symlink_to(sent / "ana" / NAME)
    rows = grade(sent)
    assert "ana/class (a link" in rows["ana"]["notes"]
    assert rows["bo"]["score"] == "" and rows["bo"]["notes"].startswith("a link")


def test_no_name_in_a_zip_leads_out_of_it(tmp_path):
    names = ["../up.py", "/root.py", "..\\..\\back.py", "C:/drive.py", "a/../../b.py"]
    inner = zipped({NAME: WORK} | dict.fromkeys(names, "x"))
    write_tree(tmp_path, {"sent/ana.zip": inner, "scratch/": ""})
    listed = Lister(tmp_path / "scratch", 1, set()).files(tmp_path / "sent")
    assert {"/".join(file.parts[1:]) for file in listed} == {
        *[NAME, "up.py", "root.py", "back.py", "C:/drive.py", "a/b.py"]
    }
    written = {path for path in tmp_path.rglob("*") if path.is_file()} - {tmp_path / "sent/ana.zip"}
    assert {path.parent.name for path in written} == {"scratch"}


def test_a_bad_zip_costs_only_its_own_row(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_FILES", 20)
    monkeypatch.setattr(files, "MOST_GB", 0.003)
    good = zipped({NAME: WORK})
    locked = bytearray(good)
    locked[good.index(b"PK\1\2") + 8] |= 1  # the flag that says "encrypted"
    causes = {
        "cut.zip": (good[:-30], "damaged or cut short"),
        "garbled.zip": (good[:200] + bytes(50) + good[250:], "cannot be unpacked"),
        "locked.zip": (bytes(locked), "has a password"),
        "empty.zip": (zipped({}), "holds no notebook"),
        "many.zip": (zipped({str(n): "" for n in range(21)}), "may hold 20 files"),
        "heavy.zip": (zipped({str(n): bytes(10**6) for n in range(4)}), "and 0.003 GB"),
        "large.zip": (zipped({NAME: bytes(10**7)}), "raise --max-size"),
        "deep.zip": (zipped({"a.zip": zipped({"b.zip": good})}), "more than 3 deep"),
        "zoe.ipynb": (good, "not attempted"),
    }
    (tmp_path / "all.zip").write_bytes(zipped({name: data for name, (data, _) in causes.items()}))
    rows = grade(tmp_path / "all.zip", "--max-size=1")
    assert len(rows) == len(causes)
    for name, (_, cause) in causes.items():
        assert cause in rows[name.partition(".")[0]]["notes"]


def test_all_zips_together_have_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_FILES", 1)
    write_tree(tmp_path, {f"{name}.zip": zipped({NAME: WORK}) for name in "abc"})
    assert ["twice that" in each.file.fault for each in found(tmp_path)] == [False, False, True]


def test_an_export_that_cannot_be_unpacked_is_refused_whole(tmp_path):
    (tmp_path / "export.zip").write_bytes(zipped({NAME: WORK})[:-30])
    with pytest.raises(ValueError, match="export.zip: the zip is damaged"):
        found(tmp_path / "export.zip")


def test_a_zip_that_does_not_state_its_encoding_garbles_no_student(tmp_path):
    """macOS writes UTF-8 so, and older Windows its own code page."""
    export, sent = tmp_path / "export.zip", zipped({f"Zo??/{NAME}": WORK, f"Al/{NAME}": WORK})
    export.write_bytes(sent.replace(b"Zo??", "Zoë".encode()))
    assert {file.parts[0] for file in Lister(tmp_path, 1, set()).files(export)} == {"Zoë", "Al"}
    export.write_bytes(sent.replace(b"Zo??", "Zoëy".encode("cp437")))
    with pytest.raises(ValueError, match="not in UTF-8. Unpack it"):
        found(export)
