"""Results of harnesses that have no capture, in the shapes of their source and of published files."""

import json

from support import CAPTURES


def save(path, document, indent=2):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=indent))
    return path


def swe_agent_run(sent=9000, status="submitted", model="gpt-4o", observation="1 passed"):
    steps = [{"action": name, "observation": observation, "response": "r", "thought": "t"} for name in ("ls", "submit")]
    history = [{"role": "system", "content": "s"}]
    for number, name in enumerate(("bash", "submit")):
        use = {"id": f"use{number}", "type": "function", "function": {"name": name, "arguments": "{}"}}
        history.append({"role": "assistant", "content": "t", "tool_calls": [use]})
        history.append({"role": "tool", "content": observation, "tool_call_ids": [use["id"]]})
    stats = {"instance_cost": 0.03, "tokens_sent": sent, "tokens_received": 70, "api_calls": 2}
    return {
        "trajectory": steps,
        "history": history,
        "info": {"exit_status": status, "model_stats": stats},
        "replay_config": json.dumps({"agent": {"model": {"name": model}}}),
        "environment": "main",
    }


def tau2_simulation(name, task="0", trial=0, reward=1.0, result="found"):
    """The agent spends 3,300 tokens in two calls, and the user 1,100 in two."""

    def reply(role, prompt, **more):
        usage = {"completion_tokens": prompt // 10, "prompt_tokens": prompt}
        details = {"total_tokens": prompt + prompt // 10, "prompt_tokens_details": {"cached_tokens": prompt // 4}}
        raw = {"id": f"chatcmpl-{name}-{prompt:020}", "object": "chat.completion", "usage": usage | details}
        return {"role": role, "content": "text", "cost": prompt / 1e6, "usage": usage, "raw_data": raw} | more

    messages = [
        {"role": "assistant", "content": "Hello.", "cost": 0.0, "usage": None},
        reply("user", 400),
        reply("assistant", 1000, tool_calls=[{"id": "use1", "name": "get_user", "arguments": {}}]),
        {"role": "tool", "id": "use1", "content": result},
        reply("assistant", 2000),
        reply("user", 600),
    ]
    return {
        "id": name,
        "task_id": task,
        "duration": 5.5,
        "termination_reason": "user_stop",
        "agent_cost": 0.003,
        "user_cost": 0.001,
        "reward_info": {"reward": reward, "nl_assertions": None},
        "messages": [message | {"turn_idx": turn} for turn, message in enumerate(messages)],
        "trial": trial,
    }


def tau2_launch(simulations, model="gpt-4.1-mini", agent="llm_agent", domain="airline", time="2026-05-31T08:00:00"):
    info = {
        "git_commit": "a2c0247",
        "num_trials": 2,
        "user_info": {"implementation": "user_simulator", "llm": "openai/gpt-4.1", "llm_args": {}},
        "agent_info": {"implementation": agent, "llm": f"openai/{model}", "llm_args": {}},
        "environment_info": {"domain_name": domain, "policy": "text"},
    }
    return {"timestamp": time, "info": info, "tasks": [{"id": "0"}, {"id": "1"}], "simulations": simulations}


def openhands_row(instance="repo__task-1", attempt=1):
    """A real conversation as the benchmarks write it: its events, and all its models' metrics merged."""
    [folder] = (CAPTURES / "openhands/task-condenser/logs/conversations").iterdir()
    state = json.loads((folder / "base_state.json").read_text())
    parts = list(state["stats"]["usage_to_metrics"].values())
    metrics = {
        key: [row for part in parts for row in part[key]] for key in ("costs", "response_latencies", "token_usages")
    }
    metrics["accumulated_token_usage"] = {
        key: sum(part["accumulated_token_usage"][key] for part in parts)
        for key in ("prompt_tokens", "completion_tokens")
    }
    row = {
        "instance_id": instance,
        "attempt": attempt,
        "test_result": {"git_patch": "diff"},
        "metadata": {"llm": state["agent"]["llm"]},
        "history": [json.loads(file.read_text()) for file in sorted((folder / "events").iterdir())],
        "metrics": metrics,
        "error": None,
    }
    return json.loads(json.dumps(row).replace('"resp_', f'"resp_{instance}.{attempt}.'))
