"""Lets a convolution read its input in parts, so that no Concat or Slice of channels is made."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from nodes.fused.channels_last import ChannelsLast
from nodes.fused.parts import MOST_PARTS, ConvOfParts, Part
from nodes.nn.convolution import Conv
from nodes.tensor.movement import Concat, Slice, Split
from tensor_map.sizes.dimensions import is_number
from tensor_map.sizes.specs import TensorSpec


def read_parts_in_place(editor: Editor) -> None:
    for node in editor.each(ChannelsLast):
        conv, name = node.planar, node.inputs[0]
        if type(node) is not ChannelsLast or type(conv) is not Conv:
            continue
        if node.reads_planes or conv.group > 1 or (x := editor.tensor(name)) is None:
            continue
        names, before = [name], editor.producer(name)
        if type(before) is Concat and before.axis % x.rank == x.rank - 1:
            is_private = editor.only_reader(name) is node and len(before.inputs) <= MOST_PARTS
            names = list(before.inputs) if is_private else names
        found = [pair for one in names if (pair := _source_of(editor, one))]
        if len(found) == len(names) and [source for source, _ in found] != [name]:
            sources, parts = zip(*found, strict=True)
            editor.replace([node], ConvOfParts(node, sources, parts))


def _source_of(editor: Editor, name: str) -> tuple[str, Part] | None:
    """The value that has this one's channels, and where they are in it. None if that can vary."""
    spec, node = editor.tensor(name), editor.producer(name)
    if spec is None or not is_number(count := spec.shape[-1]) or not count:
        return None
    whole = editor.tensor(node.inputs[0]) if node and type(node) in (Slice, Split) else None
    is_cut = whole and whole.shape[:-1] == spec.shape[:-1] and is_number(whole.shape[-1])
    if node and whole and is_cut and (first := _first_channel(editor, name, whole)) is not None:
        return node.inputs[0], Part(first, count)
    return name, Part(0, count)


def _first_channel(editor: Editor, name: str, whole: TensorSpec) -> int | None:
    node = editor.producer(name)
    if isinstance(node, Split):
        if node.axis % whole.rank != whole.rank - 1:
            return None
        earlier = [editor.tensor(one) for one in node.outputs[: node.outputs.index(name)]]
        counts = [spec.shape[-1] for spec in earlier if spec and is_number(spec.shape[-1])]
        return int(sum(counts)) if len(counts) == len(earlier) else None
    assert isinstance(node, Slice)
    ranges = node.ranges(whole.shape, *map(editor.tensor, node.inputs[1:]))
    if ranges is None or any(step != 1 for _, _, step in ranges):
        return None
    first = ranges[-1][0]
    return first if is_number(first) else None
