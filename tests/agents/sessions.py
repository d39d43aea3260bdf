"""Real agents, offline, in a tool loop, a sub-agent, a compaction and a new session."""

import json

from tests.agents.confined import URL, run_confined
from tests.agents.scripted import calling, scripted_server, step
from tests.support import programs

SUMMARY = (
    "<summary>The user asked for three numbers to be listed, and each command ended well. A helper "
    "then looked through the folder and found it empty. Nothing is left to do but to wait for the "
    "next question, and no file has been changed so far.</summary>"
)
_LAST_WORDS = "There is nothing more to do."
TITLE, COMPACTION = 1, 2


class Agent:
    """Steps: 3 to 5 are a tool loop, 6 starts a sub-agent, whose steps are 7 and 8, and 9 has its
    result. 10 lists much, and 11 ends that. 12 and 13 are plain answers."""

    by_phrase = {}  # noqa: RUF012

    def __init__(self, folder, **env):
        self.folder, self.env = folder, env

    def server(self, *arguments):
        answers = (
            *(_LAST_WORDS, "Listing numbers", SUMMARY),
            self.shell(f"seq 300; echo {step(4)}"),
            self.shell(f"seq 400 700; sleep 1; echo {step(5)}"),
            "Both lists of numbers were printed in full.",
            self.delegate(f"Look through the folder. {step(7)}"),
            self.shell(f"ls; echo {step(8)}"),
            f"The folder has no files in it at all. {step(9)}",
            "The helper says that the folder is empty.",
            self.shell(f"seq 1000 2500; echo {step(11)}"),
            "That was a long list, and it ended well.",
            "Seven is the fourth of the prime numbers.",
            "Eleven comes next among the prime numbers.",
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        return scripted_server(self.folder, answers, self.by_phrase, *arguments)

    def run(self, server, *words, **env):
        return run_confined(words, server.url, self.folder, env | self.env)


class ClaudeCode(Agent):
    by_phrase = {"create a detailed summary": COMPACTION}  # noqa: RUF012

    def shell(self, command):
        return calling("Bash", command=command)

    def delegate(self, task):
        return calling("Agent", description="Look around", prompt=task, run_in_background=False)

    def ask(self, server, text, *flags, new=False):
        words = "-p", text, "--dangerously-skip-permissions", *flags, *["-c"] * (not new)
        env = {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": "none", "ANTHROPIC_MODEL": "local"}
        env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        return self.run(server, programs.claude_code(), *words, **env)

    def compact(self, server):
        self.ask(server, "/compact")


class OpenCode(Agent):
    by_phrase = {"title generator": TITLE, "summarization": COMPACTION}  # noqa: RUF012
    window = 65_536

    def shell(self, command):
        return calling("bash", command=command)

    def delegate(self, task):
        return calling("task", description="Look around", prompt=task, subagent_type="general")

    def ask(self, server, text, *flags, new=False):
        model = {"limit": {"context": self.window, "output": 1024}}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{URL}/v1"}}
        config = {
            "provider": {"own": provider | {"models": {"local": model}}},
            "model": "own/local",
        }
        env = {"OPENCODE_CONFIG_CONTENT": json.dumps(config | {"permission": "allow"})}
        env |= {f"OPENCODE_DISABLE_{part}": "1" for part in ("MODELS_FETCH", "DEFAULT_PLUGINS")}
        env |= {"npm_config_offline": "true"}
        return self.run(
            server, programs.opencode(), "run", *flags, *["-c"] * (not new), text, **env
        )

    def compact(self, server):
        self.window = 16_000
        self.ask(server, f"List more. {step(10)}")
        self.window = 65_536


class Codex(Agent):
    by_phrase = {"CHECKPOINT COMPACTION": COMPACTION}  # noqa: RUF012

    def shell(self, command):
        return calling("exec_command", cmd=command)

    def delegate(self, task):
        return "This client's tool for that does not reach the model."

    def ask(self, server, text, *flags, new=False):
        provider = f'{{name="own", base_url="{URL}/v1", wire_api="responses"}}'
        settings = f"model_providers.own={provider}", "model_provider=own", "model=local", *flags
        words = [word for setting in settings for word in ("-c", setting)]
        words += ["--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        resume = () if new else ("resume", "--last")
        return self.run(server, programs.codex(), "exec", *words, *resume, text)

    def compact(self, server):
        self.ask(server, f"List more. {step(10)}", "model_auto_compact_token_limit=9000")


def whole_session(agent, server):
    agent.ask(server, f"List some numbers. {step(3)}", new=True)
    agent.ask(server, f"Have a helper look around. {step(6)}")
    agent.compact(server)
    agent.ask(server, f"Which prime is seven? {step(12)}")
    agent.ask(server, f"Which prime follows seven? {step(13)}", new=True)
