"""fine_tune.py PROGRAM MODEL TEXT...: holds the fine-tuning example to transformers, and kills it."""

import filecmp
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROGRAM, MODEL, *TEXTS = sys.argv[1:]
NEW_TOKENS = ["optx", "libtorch", "xtensor"]


def held_out_loss(model, tokenizer):
    ids = tokenizer(
        "".join(Path(text).read_text(encoding="utf-8") for text in TEXTS), verbose=False
    ).input_ids
    rows = torch.tensor(ids[-(len(ids) // 10) :]).unfold(0, 65, 65)[:8]
    assert rows.max() >= len(tokenizer) - len(NEW_TOKENS), "the held-out text has no new token"
    with torch.no_grad():
        return model.eval()(rows, labels=rows).loss.item()


def pretrained_loss():
    model, tokenizer = AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    tokenizer.add_tokens(NEW_TOKENS)
    mean = model.get_input_embeddings().weight.data.mean(0)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False).weight.data[-len(NEW_TOKENS) :] = mean
    return held_out_loss(model, tokenizer)


def run(output, kill_at=None):
    command = [PROGRAM, "--model", MODEL, "--output", output, "--updates", "20", "--text", *TEXTS]
    log = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            log += line
            if kill_at and line.startswith(kill_at):
                process.kill()
    assert process.returncode == (-9 if kill_at else 0)
    return log


with tempfile.TemporaryDirectory() as folder:
    unbroken, killed = Path(folder, "unbroken"), Path(folder, "killed")
    before, after = map(float, re.findall(r"held-out loss \w+: (\S+)", run(unbroken)))
    theirs_before = pretrained_loss()
    model, loading = AutoModelForCausalLM.from_pretrained(unbroken, output_loading_info=True)
    assert not any(loading.values()), loading
    theirs_after = held_out_loss(model, AutoTokenizer.from_pretrained(unbroken))
    print(f"transformers gives {theirs_before:.5f} before and {theirs_after:.5f} after")
    assert abs(before - theirs_before) < 1e-3 and abs(after - theirs_after) < 1e-3
    assert after < before - 0.3

    # Once before the top layers are unfrozen, and once after.
    run(killed, kill_at="update 5:")
    assert "resumed after update 5\n" in run(killed, kill_at="update 15:")
    assert "resumed after update 15\n" in run(killed)
    assert filecmp.cmp(unbroken / "model.safetensors", killed / "model.safetensors", shallow=False)
print("fine-tune: the losses are transformers', and a killed run ends as an unbroken one")
