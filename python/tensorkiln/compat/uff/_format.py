"""The messages of a UFF file."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

# Each field is its number, its name, and its type: "[T" is a list, and "{K:T" a map.
_MESSAGES = {
    "MetaGraph": "1 version uint32, 2 descriptor_core_version uint32, 3 descriptors [Descriptor, "
    "4 graphs [Graph, 5 referenced_data {string:Data",
    "Descriptor": "1 id string, 2 version uint32",
    "Graph": "1 id string, 2 nodes [Node",
    "Node": "1 id string, 2 inputs [string, 3 operation string, 4 fields {string:Data",
    "Data": "1 s string, 2 s_list Texts, 3 d double, 4 d_list Reals, 5 b bool, 7 i int64, "
    "8 i_list Ints, 9 blob bytes, 100 ref string, 101 dtype DataType, "
    "104 dim_orders_list OrdersList",
    "Texts": "1 val [string",
    "Reals": "1 val [double",
    "Ints": "1 val [int64",
    "OrdersList": "1 val [Orders",
    "Orders": "1 orders {int32:Ints",
}
DATA_TYPES = {
    "invalid": 0,
    "int8": 0x10008,
    "int16": 0x10010,
    "int32": 0x10020,
    "int64": 0x10040,
    "float16": 0x20010,
    "float32": 0x20020,
}
UNNAMED_TYPE = 7
_LONGEST_SHOWN_BLOB = 32


def _add_field(message: Any, number: int, name: str, kind: str) -> None:
    field = message.field.add(number=number, name=name, label="LABEL_OPTIONAL")
    if kind[0] in "[{":
        field.label, kind = field.LABEL_REPEATED, kind[1:]
    if ":" in kind:
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        for index, part in enumerate(zip(("key", "value"), kind.split(":")), 1):
            _add_field(entry, index, *part)
        kind = entry.name
    if kind.islower():
        field.type = getattr(field, f"TYPE_{kind.upper()}")
    else:
        field.type_name = kind


def _define() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="uff.proto", package="uff", syntax="proto3")
    types = file.enum_type.add(name="DataType")
    for name, number in DATA_TYPES.items():
        types.value.add(name=f"DT_{name.upper()}", number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for place, title, kind in map(str.split, fields.split(", ")):
            _add_field(message, int(place), title, kind)
        if name == "Data":
            message.oneof_decl.add(name="data_oneof")
            for field in message.field:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("uff.MetaGraph"))


MetaGraph = _define()


def as_text(model: Any) -> str:
    """Without the weights."""
    copy = MetaGraph.FromString(model.SerializeToString())
    for data in copy.referenced_data.values():
        if len(data.blob) > _LONGEST_SHOWN_BLOB:
            data.blob = b"(...%d bytes skipped...)" % len(data.blob)
    return str(text_format.MessageToString(copy))
