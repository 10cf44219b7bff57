from experiments.reporting import markdown


def test_table_escapes_markup_and_control_characters():
    actual = markdown.format_table(["name"], [["a|b\n<i>[c](d)\x1b"]]).splitlines()[-1]
    assert actual == r"| a\|b \<i\>\[c\](d)\\x1b |"
