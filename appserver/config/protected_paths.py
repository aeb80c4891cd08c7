"""The paths that every sandbox keeps read-only or hidden, whatever else it allows."""

PROTECTED = (".git", ".codex", ".agents", ".aws")  # Read-only directly under a writable root.

# The private keys and credential files under `~` that every sandbox hides. docs/sandbox.md lists them too.
CREDENTIALS = (
    # Keys and password stores
    ".ssh", ".gnupg", ".config/sops/age", ".password-store", ".local/share/keyrings", ".config/op", ".vault-token",
    # Git and its hosts
    ".netrc", ".git-credentials", ".config/git/credentials", ".config/gh/hosts.yml", ".config/hub", ".config/glab-cli",
    # Clouds and containers
    ".aws", ".azure", ".config/gcloud", ".boto", ".s3cfg", ".oci", ".config/doctl", ".config/rclone",
    ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".databrickscfg", ".kube",
    ".docker/config.json", ".config/containers/auth.json",
    # Package registries
    ".npmrc", ".pypirc", ".config/pypoetry/auth.toml", ".cargo/credentials", ".cargo/credentials.toml",
    ".gem/credentials", ".composer/auth.json", ".config/composer/auth.json",
    # Databases
    ".pgpass", ".my.cnf", ".mylogin.cnf",
    # Models and other agents
    ".codex", ".claude.json", ".claude/.credentials.json", ".gemini/oauth_creds.json", ".config/github-copilot",
    ".local/share/opencode/auth.json", ".cache/huggingface/token", ".cache/huggingface/stored_tokens",
    ".ollama/id_ed25519",
)  # fmt: skip
OPEN_IN_CREDENTIALS = (".ssh/config", ".ssh/known_hosts")  # With these, ssh still works through an agent.
OPEN_IN_HOME = ("skills", "plugins", "AGENTS.md", "AGENTS.override.md")
MAY_LINK_OUT_OF_HOME = ("auth.json", ".env", "config.toml", "sessions", "archived_sessions", "appserver")
