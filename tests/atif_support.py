"""What the tests of ATIF and Harbor share."""

from support import analyse, write


def trajectory(*steps, agent="an-agent", **rest):
    numbered = [{"step_id": number, "source": "agent", **step} for number, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.7", "session_id": "s", "agent": {"name": agent}, "steps": numbered, **rest}


def step(prompt, completion, **rest):
    return {"metrics": {"prompt_tokens": prompt, "completion_tokens": completion, "cached_tokens": 0}, **rest}


def spend(path):
    return analyse(path, basis="total").runs.select("tokens", "tokens_known").rows()


def vouch(folder, name, more=""):
    """A study file that trusts a writer for all the logs in its folder."""
    return write(folder / "study.toml", f'[[writers]]\nname = "{name}"\n{more}')
