import pytest

from dataflow.generation.text import pieces_of_text, without_stray_spaces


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


class ByteTokens:
    """As Llama 2's decoder does, it gives up on a whole run of bytes if one is astray."""

    def decode(self, ids):
        text, run = "", b""
        for token in [*ids, ""]:
            if isinstance(token, int):
                run += bytes([token])
                continue
            try:
                text += run.decode() + token
            except UnicodeDecodeError:
                text += "\N{REPLACEMENT CHARACTER}" * len(run) + token
            run = b""
        return text.removeprefix(" ")


@pytest.mark.parametrize(
    ("prompt", "rest", "want"),
    [
        (["a", *"😀\n".encode()], [*"猫".encode(), "a"], ["猫", "a"]),
        (["a", *"猫猫".encode()], [*"😀é".encode()], ["😀", "é"]),
        (["a", *[""] * 9], [" b"], [" b"]),  # special tokens have no text
        (["a"], [*"猫".encode(), 0xFF, "a"], ["猫", "\N{REPLACEMENT CHARACTER}a"]),
    ],
)
def test_byte_tokens_are_decoded_from_the_start_of_a_character(prompt, rest, want):
    assert list(pieces_of_text(ByteTokens(), prompt, rest)) == want


def test_stray_spaces_go_wherever_the_pieces_are_cut():
    text = "it is n't a dog , no ; he 's not . "
    for cut in (list(text), [text], text.partition("n't")):
        assert "".join(without_stray_spaces(cut)) == "it isn't a dog, no ; he's not. "
