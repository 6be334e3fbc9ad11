from fractions import Fraction

import pytest

from qitos.kit.answers import ballot, chosen_letter, last_number


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("It costs $1,234.", "1234"),
        ("18.0", "18"),
        ("First 7, then **-3**.", "-3"),
        ("a loss of -$3.50", "-3.5"),
        ("\u22124 degrees", "-4"),
        ("pages 10-12", "12"),
        ("1/2", "1/2"),
        ("3 1/2 cups", "7/2"),
        (".5", "1/2"),
        ("so...5", "5"),
        ("1,2,3", "3"),
        ("1,2345", "2345"),
        ("1/0", "0"),
        ("on 12/25/2026", "2026"),
        ("2.5e3", "2500"),
        ("40 m^2 of CO2", "40"),
        ("18km", "18"),
        ("25%", "25"),
        ("9 * 2 = 18\n#### 18", "18"),
        (r"\boxed{18}, after 3 steps", "18"),
        (r"\boxed{1} or rather $\boxed{-\dfrac{3}{4}}$", "-3/4"),
        (r"\boxed{\$1{,}200 \text{ a year}}", "1200"),
    ],
)
def test_the_last_number_is_read_as_it_is_written(text, number):
    assert last_number(text) == Fraction(number)


@pytest.mark.parametrize("text", ["", "none", "-.", r"\boxed{}", "9" * 5000])
def test_no_usable_number_is_none(text):
    assert last_number(text) is None


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("B", "B"),
        ("b.", "B"),
        ("(c)", "C"),
        ("**D**", "D"),
        ("B) Paris", "B"),
        ("C. Paris", "C"),
        ("(A) is tempting, but the answer is (C).", "C"),
        ("**Answer:** B", "B"),
        ("The answer is A because it floats.", "A"),
        ("The answer is A. No, the answer is D.", "D"),
        ("The correct answer is:\n\nB. Paris", "B"),
        (r"\boxed{\text{E}}", "E"),
        ("A cat purrs, so I choose option B.", "B"),
        ("Option A fails. Option C is correct.", "C"),
        ("A) no\nB) yes\n\nB", "B"),
        ("It must be (D), I think.", "D"),
        ("A cat sat.", None),
        ("I do not know.", None),
        ("The answer is a cat.", None),
        ("The answer is Berlin.", None),
        ("A) one\nB) two", None),
        ("", None),
    ],
)
def test_the_chosen_letter(text, letter):
    assert chosen_letter(text) == letter


@pytest.mark.parametrize(
    "replies",
    [
        ["The answer is 18.", "$18.00", r"\boxed{18}", "Answer: 18 dollars", "9 * 2 = 18"],
        ["18", "The answer is 18. I checked it 2 times.", "In 2 days she earns $18.", "#### 18"],
        ["1/2", "0.5", r"The answer is $\frac{1}{2}$"],
        ["B", "The answer is (B) 42.", "b)", "I choose option B."],
        ["Paris", "paris.", "It has 2 airports.\nThe answer is **Paris**."],
        ["The Nile", "The answer is the  Nile!", "nile"],
        ["```python\nx = 1\n```", "Try:\n```python\nx = 1 \n\n```\nIt sets x."],
        ["18", "```python\nprint(9 * 2)\n```\nThe answer is 18."],
    ],
)
def test_replies_that_agree_are_one_ballot(replies):
    assert len({ballot(reply) for reply in replies}) == 1


@pytest.mark.parametrize(
    "replies",
    [
        ["18", "-18", "180", "1.8", "18 million", "not 18"],
        ["1, 2, 3", "2, 1, 3", "3"],
        ["The answer is 3 and 5.", "The answer is 4 and 5."],
        ["The answer is x = 1, y = 2", "The answer is x = 3, y = 2"],
        ["March 3", "April 3", "3 am", "3pm", "2026-01-03", "2026-02-03"],
        [r"\boxed{2\pi}", r"\boxed{\sqrt{2}}", "2x", "2"],
        ["def f(x):\n    return x + 1", "def f(x):\n    return x * 1"],
        ["C", "C++", "C#"],
        ["def f():\n    answer = 1\n    return 2", "def f():\n    answer = 1\n    return 3"],
        ["Yes. That is all.", "No. That is all."],
    ],
)
def test_replies_that_differ_are_not(replies):
    assert len({ballot(reply) for reply in replies}) == len(replies)


def test_a_note_below_a_number_does_not_change_the_ballot():
    assert ballot("42\n\nNote: it took 3 steps") == ballot("42")


@pytest.mark.parametrize("text", ["Correct option: B", "I think it's B.", "It is B, not C"])
def test_a_choice_after_a_short_lead_in(text):
    assert chosen_letter(text) == "B"
