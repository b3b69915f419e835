from dataflow.generation.text import pieces_of_text


class Bytes:
    """Like many tokenizers, it drops a space at the start."""

    def decode(self, ids):
        return bytes(ids).decode(errors="replace").removeprefix(" ")


def pieces(prompt, rest):
    return list(pieces_of_text(Bytes(), list(prompt), rest))


def test_spaces_are_kept_and_characters_come_whole():
    assert pieces(b"a", " é €".encode()) == [" ", "é", " ", "€"]


def test_a_character_that_is_cut_off_comes_last():
    assert pieces("€€".encode(), b"a\xe2\x82") == ["a", "\N{REPLACEMENT CHARACTER}"]
