"""Where credentials are known to lie. The search process imports this, so it needs only the stdlib."""

import functools
import os
import re

#: Names that count in any folder. No pattern may span more than two parts of a path.
_NAMES = re.compile(
    r"/(\.ssh|\.gnupg|\.aws|\.azure|\.kube|\.password-store|\.docker/config\.json|\.config/(gcloud|gh|rclone)"
    r"|\.env(rc|[._-](?!example$|sample$|template$)[^/]*)?(?!/)~?|[^/]+\.env$|id_(rsa|dsa|ecdsa|ed25519)(_sk)?"
    r"|\.(netrc|npmrc|pypirc|pgpass|my\.cnf|git-credentials|vault-token|\w+_history)|keyrings|keychains"
    r"|\.?credentials(\.(json|toml|ya?ml))?$|auth\.json|[^/]+\.(key|p12|pfx|kdbx)|[^/]*key[^/]*\.pem)(/|$)"
)

#: Files and folders below a user's home folder. None holds a program that a command may need.
IN_USER_HOME = (
    # Browsers, mail and messengers.
    *(".mozilla", ".librewolf", ".thunderbird", ".pki", ".config/mozilla", ".config/google-chrome"),
    *(".config/chromium", ".config/BraveSoftware", ".config/microsoft-edge", ".config/vivaldi"),
    *(".config/opera", ".config/Slack", ".config/discord", ".config/Signal", ".local/share/TelegramDesktop"),
    *(".var/app", "snap/firefox", "snap/chromium", "snap/thunderbird", "Library/Cookies", "Library/Safari"),
    *(f"Library/Application Support/{name}" for name in ("Google/Chrome", "Firefox", "BraveSoftware")),
    *(".msmtprc", ".mbsyncrc", ".fetchmailrc", ".offlineimaprc", ".authinfo", ".config/msmtp"),
    # Password managers.
    *(".config/op", ".config/1Password", ".config/Bitwarden", ".config/Bitwarden CLI", ".config/sops"),
    *(".config/age", ".local/share/kwalletd", ".local/share/python_keyring", ".local/share/gopass"),
    # Other agents, and model hubs.
    *(".claude.json", ".config/Claude", ".config/github-copilot", ".gemini/oauth_creds.json"),
    *(".qwen/oauth_creds.json", ".continue/config.json", ".continue/config.yaml", ".aider.conf.yml"),
    *(".config/goose/secrets.yaml", ".openclaw/openclaw.json", ".openclaw/credentials", ".openclaw/agents"),
    *(".config/io.datasette.llm/keys.json", ".config/Code/User/globalStorage", ".kaggle", ".huggingface"),
    *(".config/Cursor/User/globalStorage", ".cache/huggingface/token", ".cache/huggingface/stored_tokens"),
    # Clouds and forges.
    *(".oci", ".aliyun", ".boto", ".s3cfg", ".passwd-s3fs", ".gsutil", ".mc/config.json", ".databrickscfg"),
    *(".terraformrc", ".terraform.d/credentials.tfrc.json", ".fly/config.yml", ".cloudflared", ".modal.toml"),
    *(".config/doctl", ".config/hcloud", ".config/linode-cli", ".config/scw", ".config/openstack"),
    *(".config/netlify", ".config/.wrangler", ".wrangler/config", ".local/share/com.vercel.cli"),
    *(".config/configstore/firebase-tools.json", ".config/stripe", ".config/ngrok", ".sentryclirc"),
    *(".railway/config.json", ".supabase/access-token", ".doppler", ".config/argocd", ".config/hub"),
    *(".config/glab-cli", ".config/tea", ".subversion/auth", ".config/helm/registry"),
    # Package registries and databases.
    *(".config/pypoetry/auth.toml", ".local/share/uv/credentials", ".m2/settings-security.xml"),
    *(".mylogin.cnf", ".pg_service.conf", ".dbt/profiles.yml", ".snowflake", ".snowsql/config"),
)
#: Those of the system. Most can be read by root alone.
IN_SYSTEM = (
    *(f"/etc/{name}{backup}" for name in ("shadow", "gshadow") for backup in ("", "-")),
    *(f"/etc/ssh/ssh_host_{kind}_key" for kind in ("rsa", "dsa", "ecdsa", "ed25519")),
    *("/etc/ssl/private", "/etc/pki/tls/private", "/etc/letsencrypt/accounts", "/etc/krb5.keytab"),
    *("/etc/wireguard", "/etc/NetworkManager/system-connections", "/etc/wpa_supplicant/wpa_supplicant.conf"),
    *("/etc/mysql/debian.cnf", "/etc/postfix/sasl_passwd", "/etc/apt/auth.conf", "/etc/apt/auth.conf.d"),
    *("/etc/kubernetes", "/etc/rancher", "/var/lib/tailscale", "/var/lib/docker/containers"),
    *("/var/backups/shadow.bak", "/var/backups/gshadow.bak", "/run/secrets", "/run/credentials"),
)
#: Settings that programs need, and that count as credentials only while they hold a password.
SETTINGS_FILES = (
    *("~/.gitconfig", "~/.config/git/config", "/etc/gitconfig"),
    *("~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf", "~/.config/uv/uv.toml", "~/.condarc"),
    *("~/.m2/settings.xml", "~/.gradle/gradle.properties", "~/.cargo/config.toml", "~/.bundle/config"),
    *("~/.yarnrc", "~/.yarnrc.yml", "~/.bunfig.toml", "~/.config/go/env", "~/.nuget/NuGet/NuGet.Config"),
    *("~/.curlrc", "~/.wgetrc", "~/.hgrc", "~/.claude/settings.json", "~/.codex/config.toml"),
    *("~/.gemini/settings.json", "~/.cursor/mcp.json"),
)
_SECRET_WORD = rb"(?:pass(?:word|wd|phrase)?|token|secret|api[_.-]?key|extraheader|authorization|authident)"
#: Group 1, 2, 3 or 4 is what stands before the password.
_PASSWORD = re.compile(
    rb"(https?://)[^/\s\"'<>]+@"
    rb"|(<%s>|Password\" value=\")[^<\"]+"
    rb"|((?<!ask)%s\"?[ \t]*[=:][ \t]*\"|^BUNDLE_\w+__\w+: \"(?=[^\"/]+:)|^-*(?:u|user)[ =]+\")[^\"\n]+"
    rb"|((?<!ask)%s[ \t]*[=:][ \t]*+)[^\s\"][^\"\n]*" % ((_SECRET_WORD,) * 3),
    re.IGNORECASE | re.MULTILINE,
)
_MAX_SETTINGS_BYTES = 1 << 20


@functools.lru_cache(maxsize=64)
def _is_among_credentials(folder: str) -> bool:
    return bool(_NAMES.search(f"{folder}/"))


def names_a_credential(path: str) -> bool:
    """Whether a path in lower case has the name of a credential, or lies in a folder that has.

    A walk meets one folder many times over, so only the last two parts of the path are searched anew.
    """
    folder = path.rpartition("/")[0]
    return _is_among_credentials(folder) or bool(_NAMES.search(path, max(folder.rfind("/"), 0)))


def without_passwords(path: str) -> bytes | None:
    """Return a settings file's content with its passwords cut out, or None if it holds none."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            content, count = _PASSWORD.subn(rb"\1\2\3\4", file.read(_MAX_SETTINGS_BYTES))
    except OSError:
        return None
    return content if count else None
