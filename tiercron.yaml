# This checkout is a working home, with example jobs in jobs/. To try it, put ANTHROPIC_API_KEY and
# OPENAI_API_KEY in .env, or name other models below. Then: tiercron check, tiercron run digest

model: anthropic/claude-sonnet-5-6

# A job names a tier, or the router picks one from its prompt.
tiers:
  fast: {model: anthropic/claude-haiku-5-5, fallback: [openai/gpt-6-luna]}
  balanced: {model: anthropic/claude-sonnet-5-6}
  strong: {model: anthropic/claude-opus-5-6, fallback: [openai/gpt-6.3-astra]}

# Tried after a tier's own fallback, when a job's model cannot answer.
fallback_providers: [openai/gpt-6.2-sol]

# Text that looks sensitive, and every job that says `sensitive: true`, goes only here.
sensitivity:
  local_only_model: ollama/qwen3

# Alerts go to every target, and the jobs deliver to `me`. The system log needs no set-up, but it
# wakes nobody. Put an Apprise URL in .env, such as ntfys://your-topic, and write: me: ${ALERT_URL}
targets:
  me: syslog://

# For jobs/commit-wiki.yaml. A server is started only when a job uses it.
mcp_servers:
  git: {command: mcp-server-git, args: [--repository, ../wiki], trusted: true}

# Each evening, try the keys and models that the night needs.
preflight: "0 18 * * *"

budget: {daily_usd: 5, monthly_usd: 30}
models:
  ollama/qwen3: {price: {input: 0, output: 0}}  # A budget needs every price. Hosted ones are known.
