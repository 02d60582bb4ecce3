"""Wiring of the parts that take a message from a platform to its session's worker."""

from collections.abc import Mapping

from hermes_gateway.agent.loop import Agent
from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.commands.dispatch import CommandDispatcher
from hermes_gateway.chat.commands.registry import CommandRegistry
from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.chat.inbound.admission import Admission
from hermes_gateway.chat.inbound.backlog import Backlog
from hermes_gateway.chat.inbound.forwards import ForwardMerger
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.inbound.ingress import Ingress
from hermes_gateway.chat.inbound.merging import MessageMerger
from hermes_gateway.chat.inbound.overload import OverloadControl
from hermes_gateway.chat.inbound.recovery import CrashRecovery
from hermes_gateway.chat.inbound.reply_handle import ReplyTracker
from hermes_gateway.chat.inbound.screening import Screening
from hermes_gateway.chat.inbound.screening_queue import ScreeningQueue
from hermes_gateway.chat.outbound.media import MediaAttacher
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.approvals import ChatApprovals
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.chat.sessions.turn_runner import TurnRunner
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.platforms.base import BasePlatformAdapter


class ChatParts:
    """Builds them, from a message's last stage back to its first, and keeps those that others use."""

    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        agent: Agent,
        access: AccessControl,
        sessions: SessionManager,
        commands: CommandRegistry,
        outbox: Outbox,
        media: MediaAttacher,
        activity: ChatActivity,
        adapters: Mapping[str, BasePlatformAdapter],
    ) -> None:
        self.inbox = inbox = Inbox(settings, recorder.database, outbox)
        self.approvals = approvals = ChatApprovals(outbox, activity)
        runner = TurnRunner(settings, recorder, agent, sessions, inbox, outbox, media, approvals, adapters)
        forwards = ForwardMerger(inbox, runner.running)
        self.workers = workers = SessionWorkers(
            settings, recorder, agent, sessions, inbox, runner, forwards, activity
        )

        admission = Admission(recorder, access, outbox)
        dispatcher = CommandDispatcher(recorder.database, commands, inbox, workers)
        screening = Screening(settings, recorder, admission, commands, dispatcher, inbox, workers, adapters)
        recovery = CrashRecovery(settings, recorder, admission, inbox)
        merger = MessageMerger(settings, recorder, commands, inbox, forwards)
        queue = ScreeningQueue(recorder, admission, inbox, merger, recovery, screening, activity)

        backlog = Backlog(settings, commands, approvals, inbox, outbox, merger, queue, workers, activity)
        self.overload = overload = OverloadControl(settings, admission, inbox, outbox, backlog, activity)
        replies = ReplyTracker(inbox, outbox, workers, approvals, activity)
        self.ingress = Ingress(
            recorder.hooks, approvals, admission, overload, inbox, merger, backlog, queue, recovery, replies
        )
