"""The gateway's internal limits, as the section `internal_limits` of config.yaml.

The section exists so that a test can reach a limit with a few messages. Its keys may change in any release.
"""

from msgspec import Struct

from hermes_gateway.config.amounts import Allowance, Count, Seconds


class InternalLimits(Struct, frozen=True):
    #: Messages and replies of one chat that are in memory. Further messages wait on disk.
    messages_per_chat: Allowance = 100
    #: Sessions that may be ready for a turn, besides those that are running one.
    ready_sessions: Allowance = 500
    #: Chats in memory, incoming and outgoing together. Each costs about 8 KB.
    chats_in_memory: Count = 4000
    #: Messages in memory, incoming and outgoing together. Each costs about 1 KB.
    messages_in_memory: Count = 20_000
    #: Past this many messages in memory, a chat gets its next message from disk only when it has none.
    read_ahead: Count = 5000
    #: Past this many accepted messages in memory, their texts are kept on disk only.
    texts_in_memory: Allowance = 1000
    #: One session's messages that may wait on disk. Further ones are refused.
    backlog_per_session: Count = 5000
    #: Past either of these only urgent commands are acknowledged, so the rest waits at the platform.
    backlog_messages: Allowance = 500_000
    backlog_sessions: Count = 25_000
    #: The backlog looks for messages that have room after each change, but at most once in this time.
    backlog_round_interval: Seconds = 0.05

    #: A turn whose tools take longer gives up its slot among the running turns until they are done.
    slow_tool_seconds: Seconds = 0.5
    #: Turns that may wait for tools without a slot. Further ones keep theirs.
    turns_waiting_for_tools: Allowance = 128

    #: A turn that ends sooner than this after its first tool call shows no progress message.
    progress_after_seconds: Seconds = 3.0

    #: How long the next piece of an album or of a split paste is waited for.
    next_piece_timeout: Seconds = 1.0
    #: A message is parked once this many crashes have interrupted it.
    park_after_crashes: Count = 8

    #: The most that the saved rests of long replies take on disk, unless more is still waiting to be sent.
    saved_reply_bytes: Allowance = 64 << 20
