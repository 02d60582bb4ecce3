"""What a job that was made in a chat may no longer do once its creator has lost a tool, or all access."""

from collections.abc import Collection

from msgspec.structs import replace

from hermes_gateway.config.roles import Role
from hermes_gateway.cron.job import Job, RunFailed

_FOLDER_TOOLS = ("terminal", "read_file", "write_file", "patch", "search_files")


def works_in_folders(tools: Collection[str]) -> bool:
    return any(name in tools for name in _FOLDER_TOOLS)


def check(job: Job, role: Role, tools: Collection[str]) -> None:
    """Raise `RunFailed` if a creator who now has this role and these tools could not make the job."""
    if "cronjob" not in tools:
        raise RunFailed(f"Its creator's role, {role.name}, may no longer have scheduled jobs.")
    if job.workdir and not works_in_folders(tools) and works_in_folders(job.tool_limit or _FOLDER_TOOLS):
        raise RunFailed(f"Its creator's role, {role.name}, may no longer use files, so not its folder.")


def within(job: Job, role: Role, tools: Collection[str]) -> Job:
    """Return the job, reporting only to its own chat if its creator may no longer send to others."""
    # If the creator never had the tool, it was the operator who gave the job its other targets.
    has_lost_it = "send_message" not in tools and "send_message" in (job.tool_limit or ("send_message",))
    if job.role and not role.is_owner and has_lost_it and job.targets != ["local"]:
        return replace(job, deliver=("origin",))
    return job


def without_creators_chat(job: Job) -> Job:
    """Return the job of someone who has lost access, and who is therefore to hear no more from it."""
    own = ("origin", str(job.origin.address).lower() if job.origin else "")
    others = tuple(target for target in job.targets if target.lower() not in own)
    # Targets that they chose in a chat are theirs too.
    return replace(job, deliver=others if others and not job.role else ("local",))
