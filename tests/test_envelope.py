import pytest

from hermes_gateway.config.traits import Traits
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.store.ownership import conversation_owner


@pytest.mark.parametrize(
    ("chat", "thread", "user", "group"),
    [
        ("-100", "", "7", "chat:-100"),
        ("!room:example.org", "$event", "@ada:example.org", "chat:!room:example.org:$event"),
        # Where groups, threads and people are numbered apart, two of them can have the same number.
        ("7", "", "7", "chat:7"),
        ("-100", "7", "7", "chat:-100:7"),
    ],
)
def test_a_conversation_in_a_group_belongs_to_one_person_only_if_its_key_is_theirs(chat, thread, user, group):
    source = Source("chat", chat, user, "group", thread)

    def owner(key):
        return conversation_owner(source, key, lambda _: Traits())

    shared, own = SessionKey.of_chat(source), SessionKey.of_chat(source, per_user=True)
    assert owner(shared) == owner(shared.for_background_task(1)) == f"{group}@"
    assert owner(own) == owner(own.for_background_task(1)) == f"{group}@{user}"
