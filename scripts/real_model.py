"""Installs llama.cpp and a small real model into `.cache/`, for the tests marked `real_model`.

It prints the path of `llama-server` and then the model's. What is already there is reused. llama.cpp comes from
conda-forge (about 1 GB, and needs micromamba) unless `llama-server` is on PATH; the model from Hugging Face (271 MB).
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".cache"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(*command):
    subprocess.run(command, check=True, stdout=sys.stderr)


def llama_server():
    server = Path(shutil.which("llama-server") or CACHE / "llama/bin/llama-server")
    if not server.exists():
        if not shutil.which("micromamba"):
            sys.exit("Put llama.cpp's llama-server on PATH, or install micromamba so that it can be fetched.")
        run("micromamba", "create", "-y", "-p", CACHE / "llama", "-c", "conda-forge", "llama.cpp=*=cpu*")
    return server


def model_file():
    model = CACHE / "SmolLM2-135M-Instruct.gguf"
    if not model.exists():
        # The converter's libraries are needed once, so they get an environment of their own.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            python, draft = Path(scratch, "bin/python"), Path(scratch, model.name)
            run(sys.executable, "-m", "venv", scratch)
            run(python, "-m", "pip", "install", "-q", "gguf", "huggingface_hub", "numpy", "safetensors")
            run(python, __file__, "convert", draft)
            draft.replace(model)
    return model


def convert(target):
    """Write the model as GGUF. conda-forge's llama.cpp ships no converter."""
    import gguf
    import huggingface_hub
    import numpy
    import safetensors

    wanted = ["config.json", "tokenizer*.json", "model.safetensors"]
    source = Path(huggingface_hub.snapshot_download(MODEL, allow_patterns=wanted))
    config, tokenizer = (json.loads((source / name).read_bytes()) for name in ("config.json", "tokenizer.json"))
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])

    vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in vocabulary])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in sorted(safetensors.deserialize((source / "model.safetensors").read_bytes())):
        # A bfloat16 is the top half of a float32.
        array = (numpy.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(tensor["shape"])
        if count := heads.get(name.split(".")[-2]):  # llama.cpp wants the rotary halves interleaved.
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        stored = array if array.ndim == 1 else array.astype("f2")
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if sys.argv[1:2] == ["convert"]:
        convert(sys.argv[2])
    else:
        CACHE.mkdir(exist_ok=True)
        print(llama_server(), model_file(), sep="\n")
