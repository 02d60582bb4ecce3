"""Which bullet, sign or number each item of a list is shown with."""

from collections.abc import Sequence

from markdown_it.token import Token

from hermes_gateway.markdown.runs import BULLET


def choose_markers(tokens: Sequence[Token]) -> None:
    """Set `meta["marker"]` on each item, and `meta["changes_sign"]` on a list that only continues another.

    `+` and `-` stay if they may be signs, as in a diff or in pros and cons. A `+` that is only the bullet
    of a deeper level, as some models write it, is no sign.
    """
    lists: list[list[Token]] = []
    open_lists: list[list[Token]] = []
    has_signs = False
    for index, token in enumerate(tokens):
        if token.type in ("bullet_list_open", "ordered_list_open"):
            previous = tokens[index - 1] if index else token
            changes_sign = previous.type == "bullet_list_close" and "+" in (previous.markup, token.markup)
            is_under_a_bullet = bool(open_lists) and not open_lists[-1][0].info
            has_signs |= changes_sign or (token.markup == "+" and not is_under_a_bullet)
            token.meta["changes_sign"] = changes_sign
            open_lists.append([])
        elif token.type == "list_item_open":
            open_lists[-1].append(token)
        elif token.type in ("bullet_list_close", "ordered_list_close"):
            lists.append(open_lists.pop())
    for items in lists:
        # Numbers stay, since the text may refer to them. `1.` on every line asks for them to be counted.
        is_counted = all(item.info == "1" for item in items)
        for number, item in enumerate(items, 1):
            if item.info:
                item.meta["marker"] = f"{number if is_counted else item.info}{item.markup}"
            else:
                item.meta["marker"] = item.markup if has_signs and item.markup != "*" else BULLET
