from fractions import Fraction

import pytest

from qitos.kit.answers import ballot, chosen_letter, final_number, stated_answer
from qitos.kit.numerals import as_number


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
        ("The answer is 18. She sells 9 eggs at $2 each.", "18"),
        ("The answer is $18 for 9 eggs.", "18"),
        ("The answer is 9 * 2 = 18. She has 9 eggs.", "18"),
        ("The answer is 18 (since 2 + 7 = 9).", "18"),
        ("The answer is about 18. Check that the answer is right for 9 eggs.", "18"),
        ("18\n\nShe sells 9 eggs.", "18"),
        ("### Final Answer\n\n**18**\n\nIt took 3 steps.", "18"),
        ("<answer>18</answer> in 3 steps", "18"),
        ("Answer: Janet sells 9 eggs a day. So she makes $18.", "18"),
        ("Answer: 16 - 7 = 9 eggs. Then 9 * 2 = 18.", "18"),
        ("Answer:\n1. Take 9 eggs.\n2. Double them to get 18.", "18"),
        ("1. Take 9 eggs.\n2. Double them to get 18.", "18"),
        (r"\boxed{2\frac{1}{2}}", "5/2"),
        (r"\boxed{\frac43}", "4/3"),
        ("2½", "5/2"),
        (r"\boxed{90^\circ}", "90"),
        (r"\boxed{x = 5}", "5"),
        (r"\boxed{40 \text{ cm}^2}", "40"),
        ("Die Antwort ist 70 Euro. Das sind 2 Häuser.", "70"),
        ("La respuesta es 2.375", "2.375"),
        ("The answer is 1. She has 9 eggs.", "1"),
        ("**Answer:** After 3 days, she has **18** eggs.", "18"),
        ("Answer: A 20% tip comes to $18.", "18"),
        ("## Answer\n\n### Step 1: eggs\n9 eggs.\n### Step 2\nShe makes $18.", "18"),
        ("The answer must be 3 digits long. Computing, we get 204.", "204"),
        ("Each correct answer is worth 5 points. He scores 50 points.", "50"),
        (r"\boxed{x \approx 3.5}", "3.5"),
        (r"\boxed{\color{red}{5}\,\mu\text{m}}", "5"),
        (r"\boxed{1.5 \times 10^{3}}", "1500"),
        ("La réponse finale est 1\u202f234,5. Il y a 2 cas.", "1234.5"),
        ("Es sind 1.234.567 Stück", "1234567"),
        ("答案是18。她卖了9个鸡蛋。", "18"),
        ("答えは\uff11\uff18です。卵は9個です。", "18"),
        ("Ответ: 18. Всего 9 яиц.", "18"),  # noqa: RUF001
        ("উত্তর হল ১৮", "18"),
        ("कुल 1,20,000 रुपये", "120000"),
    ],
)
def test_a_number_is_read_as_it_is_written(text, number):
    assert as_number(final_number(text)) == Fraction(number)


@pytest.mark.parametrize(
    "text",
    [
        *(rf"\boxed{{{one}}}" for one in (r"4\pi", r"\sqrt{4}", "4^3", "4x", "4, 5", "4 + 1")),
        *("The answer is 4 or 5.", "So the area is 4π.", "The answer is x = 4, y = 5"),
    ],
)
def test_a_part_of_an_answer_is_not_its_value(text):
    assert "4" in final_number(text)
    assert as_number(final_number(text)) is None


@pytest.mark.parametrize(
    ("text", "stated"),
    [
        ("We moved. So the answer is No. That is all.", "No."),
        ("The answer is John F. Kennedy. He won.", "John F. Kennedy."),
        ("The answer is St. Louis", "St. Louis"),
        ("Answer: Roe v. Wade", "Roe v. Wade"),
        ("The answer is the U.S. It is big.", "the U.S."),
        (r"$\boxed{\frac{\sqrt{1+\sqrt{2^{n}}}}{2}}$", r"\frac{\sqrt{1+\sqrt{2^{n}}}}{2}"),
        (r"$\boxed{\{1\}}$", r"\{1\}"),
        (r"The roots are $\boxed{1}$ and $\boxed{-2}$.", "1, -2"),
        ("The answer is:\n\\[\nx + 1\n\\]", "$x + 1$"),
        ("Mae hi ar y Seine.\nAteb: Paris", "Paris"),
        ("Paris\nSource: an atlas", None),
        ("Name: Ada\nBorn: 1815", None),
        (r"\boxed{1", None),
    ],
)
def test_the_stated_answer(text, stated):
    assert stated_answer(text) == stated


@pytest.mark.parametrize("text", ["", "none", "-.", r"\boxed{}", "9" * 5000])
def test_no_usable_number_is_none(text):
    assert final_number(text) is None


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
        ("ANSWER: *A*", "A"),
        ("ANSWER: $C$", "C"),
        ("<answer>A</answer>", "A"),
        ("B ist falsch.\nAntwort: C", "C"),
        ("Die richtige Antwort ist C, weil B falsch ist.", "C"),
        ("La respuesta correcta es la opción D.", "D"),
        ("A不对。答案\uff1a\uff23", "C"),
        ("正解はBです。", "B"),
        ("정답은 D입니다.", "D"),
        ("Ответ: \u0421", "C"),
        ("الإجابة: ب", "B"),
        ("Ateb: C", "C"),
        ("Svarið er B.", "B"),
        ("所以选C。", "C"),
        ("Answer: C. H. pylori", "C"),
        ("The answer is (D), I, II and III.", "D"),
        ("**Answer: C** — Paris.", "C"),
        ("Answer: B\n\nIf it were hot, the answer would be C.", "B"),
        ("The answer must be A or C. Since x > 0, C is correct.", "C"),
        ("So the answer must be C.", "C"),
        ("\\boxed{\\text{Vitamin D}}\nAnswer: C", "C"),
        ("## Answer\n\nA) no\nB) yes\n\nThe correct option is B.", "B"),
        ("I cannot tell from Exhibit B.", None),
        ("The answer is A or B.", None),
        ("It is not A.", None),
        ("It boils at 100 °C.", None),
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
        ["C", "A nicht.\nAntwort: C", "<answer>C</answer>", "ANSWER: *C*", "答案是C。"],
        ["18", "Die Antwort ist 18. Es sind 9 Eier.", "答案是18。", "The answer is 18 (9 * 2)."],
        [r"\boxed{\dfrac{\sqrt{3}}{2} + x}", r"The answer is $\frac{\sqrt{3}}{2}+x$."],
        ["Paris", "Hm.\nRéponse : Paris", "Hm.\nAteb: Paris", "<answer>Paris</answer>"],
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
        [r"\boxed{\sin x + C}", r"\boxed{\cos x + C}", "Answer: Anne I", "Answer: Charles I"],
        [
            "Answer: J.K. Rowling",
            "Answer: J.R.R. Tolkien",
            "Answer: U.S. Navy",
            "Answer: U.S. Army",
        ],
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


def test_only_the_letters_on_offer_are_chosen():
    assert chosen_letter("Answer: M", "ABCDEFGHIJKLM") == "M"
    assert chosen_letter("Answer: E", "ABCD") is None
