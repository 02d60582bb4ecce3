# Copy to ~/.hermes/config.yaml. Every key is optional, and the values here are the defaults.
# Secrets belong in .env; ${NAME} in any value here stands for that variable.
# Saving the file applies it. `hermes config show` lists every setting.

model:
  # With `auto`, the provider is the one whose key is in .env.
  provider: auto
  # Empty is the provider's usual model.
  default: ""
  # Any OpenAI-compatible server, such as http://127.0.0.1:8080/v1.
  base_url: ""

agent:
  max_turns: 90  # Model calls in one turn.
  gateway_timeout: 1800  # Seconds for one step of a turn. 0 is no limit.
  disabled_toolsets: []  # Such as [terminal].

approvals:
  mode: smart  # `smart` asks unless a command only reads. Or `manual`, or `off`.
  timeout: 600  # Seconds until no answer means no.
  deny: []  # Commands that never run, such as ["git push"].

terminal:
  cwd: ""  # Where the agent may write freely. Empty is workspace/ in the home folder.
  timeout: 180
  env_passthrough: []  # Secret variables that commands may see, such as [GH_TOKEN].

session_reset:
  mode: none  # Or `idle`, `daily`, `both`.
  idle_minutes: 1440
  at_hour: 4

timezone: ""  # Such as Europe/Berlin. Empty is the machine's.

gateway:
  boot_md: true  # Run BOOT.md at each start.
  drain_timeout: 1  # Seconds that a stop waits for turns. The rest resume at the next start.
  fault_report_delay: 600  # Seconds until the home channel hears of a fault. 0 is never.

plugins:
  disabled: []  # `hermes plugins list` shows what is installed.

memory:
  provider: sqlite  # Or `redis`, `chromadb`, `none`, or a plugin's name.
  owner: []  # Whose notes lie in memories/, such as ["telegram:11111111"].

context:
  engine: compressor  # How a long conversation is made to fit.

# mcp_servers:
#   files: {command: mcp-server-filesystem, args: [/srv/notes]}

retention:
  event_days: 7
  attachment_days: 30

logging:
  level: INFO
  max_size_mb: 5
  backup_count: 3

# /healthz, /readyz and /metrics on 127.0.0.1.
metrics:
  enabled: false
  port: 9464
