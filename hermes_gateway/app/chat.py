"""Wiring of a message's way: from a platform's adapter to its session's worker, and of the reply back."""

from hermes_gateway.app.core import Core
from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.commands.dispatch import CommandDispatcher
from hermes_gateway.chat.commands.registry import CommandRegistry
from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.chat.inbound.admission import Admission
from hermes_gateway.chat.inbound.answers import AnswerRouter
from hermes_gateway.chat.inbound.backlog import Backlog
from hermes_gateway.chat.inbound.connections import AdapterHost
from hermes_gateway.chat.inbound.forwards import ForwardMerger
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.inbound.ingress import Ingress
from hermes_gateway.chat.inbound.merging import MessageMerger
from hermes_gateway.chat.inbound.overhearing import Overhearing
from hermes_gateway.chat.inbound.overload import OverloadControl
from hermes_gateway.chat.inbound.pairing_offers import PairingOffers
from hermes_gateway.chat.inbound.recovery import CrashRecovery
from hermes_gateway.chat.inbound.reply_handle import ReplyTracker
from hermes_gateway.chat.inbound.screening import Screening
from hermes_gateway.chat.inbound.screening_queue import ScreeningQueue
from hermes_gateway.chat.outbound.media import MediaAttacher
from hermes_gateway.chat.outbound.messenger import Messenger
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.outbound.send_file import send_file_tool
from hermes_gateway.chat.outbound.voice_replies import VoiceReplies
from hermes_gateway.chat.sessions.approvals import ChatApprovals
from hermes_gateway.chat.sessions.delegations import Delegations
from hermes_gateway.chat.sessions.follow_ups import FollowUpTurns
from hermes_gateway.chat.sessions.late_results import LateResults
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.chat.sessions.questions import ChatQuestions
from hermes_gateway.chat.sessions.turn_runner import TurnRunner
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.fake.adapter import FakeAdapter


class ChatParts:
    """Builds the stages of that way, from the last back to the first, and keeps those that others use."""

    def __init__(self, core: Core) -> None:
        settings, recorder, agent = core.settings, core.recorder, core.agent
        self._core = core
        #: By platform. They are added once the extensions have loaded, since plugins may provide some.
        self.adapters: dict[str, BasePlatformAdapter] = {}
        adapters = self.adapters
        self.access = access = AccessControl(settings)
        self.sessions = sessions = SessionManager(settings, core.database)
        self.commands = commands = CommandRegistry(settings, core.database, core.skills.called_by)
        self.activity = activity = ChatActivity()

        # Sending.
        self.outbox = outbox = Outbox(
            settings, recorder, adapters, core.extensions.not_reloading, core.faults, activity
        )
        self.media = media = MediaAttacher(settings, agent, outbox)
        self.voice = voice = VoiceReplies(settings, core.database, outbox, core.speech_allowance)
        outbox.rendering.speak_later = voice.speak_later
        self.messenger = Messenger(settings, adapters, outbox, media.attach_all)
        core.tools.provide("chat", [send_file_tool(settings, adapters, self.messenger.post)])

        # Running turns.
        self.inbox = inbox = Inbox(settings, core.database, outbox, activity)
        self.approvals = approvals = ChatApprovals(outbox, activity)
        self.questions = questions = ChatQuestions(recorder, inbox, outbox, activity)
        runner = TurnRunner(
            settings, recorder, agent, sessions, inbox, outbox, media, voice, approvals, questions, adapters
        )
        forwards = ForwardMerger(inbox, runner.running)
        self.workers = workers = SessionWorkers(
            settings, recorder, agent, sessions, inbox, runner, forwards, activity
        )

        # Work that outlasts its turn.
        self.late_results = late_results = LateResults(core.database, sessions)
        self.follow_ups = follow_ups = FollowUpTurns(
            recorder, sessions, inbox, workers, late_results, access.role_of
        )
        self.delegations = delegations = Delegations(
            recorder,
            core.children,
            core.checkpoints,
            sessions,
            inbox,
            outbox,
            approvals,
            runner.limiter,
            workers,
            follow_ups,
            late_results,
            access.role_of,
        )
        workers.companions += follow_ups, delegations

        # Screening stored messages.
        self.overhearing = overhearing = Overhearing(settings, recorder, access, adapters)
        pairing = PairingOffers(settings, recorder, access, outbox, adapters)
        admission = Admission(recorder, access, outbox, pairing)
        dispatcher = CommandDispatcher(core.database, commands, inbox, workers)
        answers = AnswerRouter(core.database, questions, commands, inbox, outbox, workers, overhearing)
        screening = Screening(
            settings,
            recorder,
            admission,
            commands,
            dispatcher,
            inbox,
            workers,
            adapters,
            overhearing,
            take_answer=answers.take,
        )
        recovery = CrashRecovery(settings, recorder, admission, inbox)
        merger = MessageMerger(settings, recorder, commands, inbox, forwards)
        queue = ScreeningQueue(
            recorder, admission, inbox, merger, recovery, screening, follow_ups, delegations, activity
        )
        inbox.queue_own = queue.put

        # Accepting and storing messages.
        backlog = Backlog(
            settings, commands, approvals, questions, inbox, outbox, merger, queue, workers, activity
        )
        self.overload = overload = OverloadControl(settings, admission, inbox, outbox, backlog, activity)
        replies = ReplyTracker(inbox, outbox, workers, approvals, questions, activity)
        self.ingress = Ingress(
            recorder.hooks,
            approvals,
            questions,
            admission,
            overload,
            inbox,
            merger,
            backlog,
            queue,
            recovery,
            replies,
            overhearing,
        )

        #: The control socket talks through this platform, so it is there even if it is not switched on.
        self.fake = FakeAdapter(PlatformSettings(FakeAdapter.name), self.host_for(FakeAdapter.name))

    def host_for(self, platform: str) -> AdapterHost:
        """Build what a platform's adapter sees of the gateway."""
        core = self._core
        return AdapterHost(
            platform,
            core.http,
            core.database,
            self.ingress,
            self.messenger,
            self.access,
            self.sessions,
            self.commands,
            core.recorder.known_ids,
        )
