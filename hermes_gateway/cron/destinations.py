"""Which pages and chats a job may reach once the model has written or changed it.

Nobody can be asked during a run, so the question is put when the job is saved, and a yes holds for the job.
"""

import contextlib
import re

from hermes_gateway.cron.job import AgentPrompt, Job, prompt_digest
from hermes_gateway.platforms.registry import parse_target
from hermes_gateway.tools.base import Concern, Tool, ToolContext, ToolError
from hermes_gateway.tools.policy.grants import in_words
from hermes_gateway.tools.vouching import chats, urls
from hermes_gateway.tools.vouching.url_arguments import url_concern

#: What a run is to fill in, as in `?day={date}` or `/YYYY-MM-DD`.
_PLACEHOLDER = re.compile(r"\{|YYYY")


async def review_prompt(
    job: Job, before: Job | None, context: ToolContext
) -> tuple[AgentPrompt, list[Concern]]:
    """Return what a prompt of the model's may reach after a yes, and the questions that need that yes."""
    earlier = set(urls.urls_in(before.own_words)) if before else set()
    found = {mention: url for mention in urls.mentions(job.prompt) if (url := _as_meant(mention))}
    missing = await context.vouching.missing([url for url in found.values() if url not in earlier])
    vouched: list[str] = []
    grants: list[str] = []
    concerns = []
    for mention, url in found.items():
        is_template = bool(_PLACEHOLDER.search(mention))
        if url in missing or is_template:
            reason = f"the job would fetch a URL that is not in the user's messages, {url}"
            concern = url_concern(url, "", reason)
            if not urls.is_surely_a_site(mention) or context.vouching.is_allowed_for_good(concern):
                continue
            grants += concern.grants
            concerns.append(_for_this_job(concern))
        if not is_template:
            # Any other reading, or a fragment, would be the model's choice.
            vouched.append(urls.trimmed(mention) if urls.is_bare_name(mention) else url)
    words = await context.vouching.speakers_words()
    vouched += (f"#{name}" for name in chats.possible_names(job.prompt) if chats.is_named(name, words))
    record = AgentPrompt(
        prompt_digest(job.prompt), tuple(dict.fromkeys(vouched)), tuple(dict.fromkeys(grants))
    )
    return record, concerns


async def review_chats(job: Job, send_message: Tool | None, context: ToolContext) -> list[Concern]:
    """Return a question for each target of the job's report that this turn could not send to unasked."""
    concerns = []
    for target in job.chats:
        concerns += await _chat_concerns(target, send_message, context)
    return [_for_this_job(each) for each in concerns if not context.vouching.is_allowed_for_good(each)]


async def _chat_concerns(target: str, send_message: Tool | None, context: ToolContext) -> list[Concern]:
    if send_message and send_message.destinations:
        with contextlib.suppress(ToolError):
            return await send_message.destinations({"target": target}, context)
    # A job can be saved while its platform is down, or no gateway runs.
    address = parse_target(target)
    is_home = any(each.home_channel == address for each in context.settings.platforms.values())
    return await chats.chat_concerns(chats.Chat(address, address.channel_name or "", is_home), "", context)


def _for_this_job(concern: Concern) -> Concern:
    """Return the question without its grants, since one for the session must not outlast it in a job."""
    allows = " and ".join(map(in_words, concern.grants))
    return Concern("", f"{concern.reason} (a yes lets this job {allows})", cure=concern.how_to_allow)


def _as_meant(mention: str) -> str:
    """Return the wire form of a mention's likeliest reading, or an empty string if it is no URL."""
    return str(urls.wire_form(urls.with_scheme(urls.trimmed(mention))) or "")
