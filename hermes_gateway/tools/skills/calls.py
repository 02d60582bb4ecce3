"""The arguments of the tools for skills."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hermes_gateway.tools.definition import Advertised

#: The most characters of a file that the model saves. A person has to read them all before saying yes.
MAX_SAVED_CHARS = 100_000

_Text = Annotated[str, Meta(max_length=MAX_SAVED_CHARS)]


class ViewCall(Struct):
    name: str = ""
    file_path: str = ""
    #: Secret variables that the skill declares, and that this conversation's commands are to see.
    secrets: tuple[str, ...] = ()


class ListCall(Struct):
    query: Annotated[str, Meta(max_length=2000, description="Words for the task")] = ""
    category: str = ""
    offset: Annotated[int, Meta(ge=0)] = 0


class ManageCall(Struct):
    action: Literal["create", "edit", "patch", "delete", "write_file", "remove_file"]
    name: Annotated[str, Meta(max_length=500, description="Such as weekly-report")]
    content: _Text = ""
    category: Annotated[str, Meta(max_length=500)] = ""
    old_string: _Text = ""
    new_string: _Text | None = None
    replace_all: bool = False
    file_path: Annotated[str, Meta(max_length=500)] = ""
    file_content: _Text | None = None
    #: For `delete`, the skill that has taken over its content.
    absorbed_into: Annotated[str, Advertised(hidden=True)] = ""
