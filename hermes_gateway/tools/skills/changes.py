"""Working out, and checking, what a call of `skill_manage` would change. Nothing is written here."""

import difflib
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hermes_gateway.config.secrets import MASK, Secrets
from hermes_gateway.config.skills import MATERIAL_FOLDERS, SKIPPED_FOLDERS
from hermes_gateway.tools import files
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.policy.path_rule import resolve, within
from hermes_gateway.tools.skills.calls import MAX_SAVED_CHARS, ManageCall
from hermes_gateway.tools.skills.folders import as_text
from hermes_gateway.tools.skills.front_matter import Skill, missing_parts, parse_skill
from hermes_gateway.tools.skills.library import SkillLibrary, command_name

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_NAME_RULE = "up to 64 lower-case letters, digits and hyphens"
#: difflib takes quadratic time, so a patch to a file with more lines shows the whole new text.
_MAX_DIFF_LINES = 2000


@dataclass(frozen=True)
class Change:
    """One file of a skill that gets a new text, or a file or a whole skill that is removed."""

    #: The skill as it is now, or for a new one, as it will be.
    skill: Skill
    path: str
    #: None removes what is at `path`.
    text: str | None
    #: What the person is shown.
    shown: str
    #: The skill as it will be, if its header is in the changed file.
    saved: Skill | None = None


def plan(call: ManageCall, library: SkillLibrary, context: ToolContext) -> Change:
    """Return the change that the call asks for. Raises `ToolError` if it cannot be made."""
    if call.action == "create":
        return _create(call, library, context)
    skill = library.named(call.name, context.source.platform)
    if library.is_from_plugin(skill):
        raise ToolError(f"The skill {skill.name} belongs to a plugin, and cannot be changed.")
    if call.action == "delete":
        return _delete(call, skill, library, context)
    if call.action in ("write_file", "remove_file"):
        path = _material_file(skill, call.file_path, context)
    elif call.file_path.removeprefix("./") in ("", skill.path.name):
        path = _judged(resolve(str(skill.path)), context)
    elif call.action == "patch":
        path = _material_file(skill, call.file_path, context)
    else:
        raise ToolError("edit replaces SKILL.md. For another file, use write_file.")
    if call.action == "remove_file":
        if not os.path.isfile(path):
            raise ToolError(f"The skill {skill.name} has no file {call.file_path}.")
        return Change(skill, path, None, f"remove {path}")
    return _rewrite(call, skill, path, library, context)


def _create(call: ManageCall, library: SkillLibrary, context: ToolContext) -> Change:
    name, categories = call.name.strip(), list(filter(None, call.category.strip().split("/")))
    if not _NAME.fullmatch(name) or name in SKIPPED_FOLDERS:
        raise ToolError(f"{name!r} cannot be a skill's name. Use {_NAME_RULE}, such as weekly-report.")
    if not all(_NAME.fullmatch(each) and each not in SKIPPED_FOLDERS for each in categories):
        raise ToolError(f"{call.category!r} cannot be a category. Use {_NAME_RULE}, or leave it out.")
    root = context.settings.home.root / "skills"
    folder = root.joinpath(*categories, name)
    if library.find(name):
        raise ToolError(f"There is a skill called {name} already. Use patch or edit, or another name.")
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise ToolError(f"{folder} is in use. Choose another name or category.")
    if any((root / above / "SKILL.md").exists() for above in folder.relative_to(root).parents[:-1]):
        raise ToolError(f"{call.category} is a skill, so it cannot be a category. Choose another.")
    path, text = _judged(resolve(str(folder / "SKILL.md")), context), call.content.lstrip("\ufeff\r\n ")
    skill = _checked(Path(path), text)
    if command_name(skill.name) != command_name(name):
        raise ToolError(f"The header says `name: {skill.name}`, but the name is {name}. Make them the same.")
    return Change(skill, path, text, f"write {path}\n{text}", skill)


def _delete(call: ManageCall, skill: Skill, library: SkillLibrary, context: ToolContext) -> Change:
    if call.absorbed_into.strip() and library.find(call.absorbed_into) in (None, skill):
        raise ToolError("absorbed_into must name another skill that exists. Save that one first.")
    place = skill.path.parent if skill.path.name == "SKILL.md" else skill.path
    if place in context.settings.skills.folders(context.settings.home):
        place = skill.path
    if inner := [it.name for it in library.listed("") if it != skill and it.path.is_relative_to(place)]:
        raise ToolError(f"The skill {skill.name} holds other skills. Delete those first: {', '.join(inner)}.")
    # Of a linked skill, only the link goes.
    path = os.path.join(resolve(str(place.parent)), place.name)
    return Change(skill, path, None, f"delete the skill {skill.name}: move {path} to skills/.archive")


def _rewrite(
    call: ManageCall, skill: Skill, path: str, library: SkillLibrary, context: ToolContext
) -> Change:
    if call.action == "patch":
        before = _text_of(path, context)
        text = _patched(before, call)
        shown = f"change {path}\n{_difference(before, text)}"
    elif call.action == "write_file" and call.file_content is None and not call.content:
        raise ToolError("write_file needs file_content.")
    else:
        # Models mix up the two arguments, and some send an empty text for each that they do not mean.
        text = (
            call.content.lstrip("\ufeff\r\n ") if call.action == "edit" else call.file_content or call.content
        )
        shown = f"write {path}\n{text}"
        # The model has read the file with its secrets masked, and would save the masks.
        replaced = _text_of(path, context) if MASK in text and os.path.exists(path) else ""
        if replaced and Secrets(context.settings).are_in(replaced.encode()):
            raise ToolError(f"{path} holds a secret, which {MASK} would overwrite. Use patch.")
    if path != resolve(str(skill.path)):
        return Change(skill, path, text, shown)
    # A skill that a person wrote may have no header, and can be patched all the same.
    is_informal = call.action == "patch" and missing_parts(as_text(before.encode()))
    saved = parse_skill(skill.path, as_text(text.encode())) if is_informal else _checked(skill.path, text)
    if (other := library.find(saved.name)) and other.path != skill.path and saved.name != skill.name:
        raise ToolError(f"There is a skill called {saved.name} already. Keep `name: {skill.name}`.")
    return Change(skill, path, text, shown, saved)


def _checked(path: Path, text: str) -> Skill:
    """Return the skill that a whole SKILL.md describes. Raises `ToolError` if it would not be usable."""
    plain = as_text(text.encode())
    if missing := missing_parts(plain):
        raise ToolError(
            f"SKILL.md lacks {' and '.join(missing)}. Its content must have this form:\n"
            "---\nname: NAME\ndescription: When to use it\n---\nThe steps"
        )
    skill = parse_skill(path, plain)
    if not skill.suits_this_system:
        raise ToolError("`platforms` leaves out this machine. It lists linux, macos or windows, not chats.")
    return skill


def _material_file(skill: Skill, file_path: str, context: ToolContext) -> str:
    parts = PurePosixPath(file_path).parts
    if skill.path.name != "SKILL.md":
        raise ToolError(f"The skill {skill.name} is a single file, and has no folder for others.")
    if len(parts) < 2 or parts[0] not in MATERIAL_FOLDERS or ".." in parts or not file_path.isprintable():
        folders = ", ".join(f"{name}/" for name in MATERIAL_FOLDERS)
        raise ToolError(f"file_path must start with one of {folders}, such as scripts/fetch.py.")
    folder = resolve(str(skill.path.parent))
    if not within(path := resolve(os.path.join(folder, *parts)), folder):
        raise ToolError(f"{file_path} is a link that leads out of the skill's folder.")
    return _judged(path, context)


def _judged(path: str, context: ToolContext) -> str:
    """Return the path, unless it is a credential, of which a patch's errors and context would tell."""
    if reason := files.rule_for(context).reading(path):
        raise ToolError(f"{path} {reason}, so skill_manage does not touch it. Choose another name.")
    return path


def _text_of(path: str, context: ToolContext) -> str:
    with files.explained(path):
        content = files.read_start(path, context.settings.home, 4 * MAX_SAVED_CHARS + 1)
    if len(content) > 4 * MAX_SAVED_CHARS:
        raise ToolError(f"{path} is too large for skill_manage. Use the file tools.")
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not a UTF-8 text file.") from None


def _patched(text: str, call: ManageCall) -> str:
    if not call.old_string or call.new_string is None:
        raise ToolError("patch needs old_string and new_string.")
    old, new = call.old_string, call.new_string
    # `skill_view` shows every line end as a plain one.
    if "\r\n" in text and old.replace("\n", "\r\n") in text:
        old, new = (re.sub(r"\r?\n", "\r\n", part) for part in (old, new))
    if not (count := text.count(old)):
        raise ToolError(
            "old_string is not in the file. Copy it exactly from skill_view, and leave out what that fills "
            "in, such as the skill's folder."
        )
    if count > 1 and not call.replace_all:
        raise ToolError(f"old_string occurs {count} times. Add context, or set replace_all.")
    if len(text) + count * (len(new) - len(old)) > max(MAX_SAVED_CHARS, len(text)):
        raise ToolError(f"The file would pass {MAX_SAVED_CHARS} characters. Move parts to references/.")
    return text.replace(old, new)


def _difference(before: str, after: str) -> str:
    old, new = (text.replace("\r\n", "\n").split("\n") for text in (before, after))
    if max(len(old), len(new)) > _MAX_DIFF_LINES:
        return after
    return "\n".join(list(difflib.unified_diff(old, new, lineterm=""))[2:])
