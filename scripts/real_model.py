"""Installs small real models and their servers into `.cache/`. What is already there is reused.

Servers come from conda-forge, which needs micromamba, unless they are on PATH. Models come from Hugging Face.
Run as a script, it prints the paths of `llama-server` and of the model for the tests marked `real_model`.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

CACHE = Path(__file__).resolve().parent.parent / ".cache"
PUBLISHER = "HuggingFaceTB"


class Recipe(NamedTuple):
    """How to write a model as GGUF: llama.cpp's names for its parts, and the precision of its weights."""

    architecture: str
    pretokenizer: str
    weights: str
    embeddings: str


RECIPES = {
    "SmolLM2-135M-Instruct": Recipe("llama", "smollm", "F16", "F16"),  # 271 MB.
    "SmolLM3-3B": Recipe("smollm3", "smaug-bpe", "Q4_0", "Q8_0"),  # 6 GB to download, and 1.9 GB to keep.
}


def run(*command):
    subprocess.run(command, check=True, stdout=sys.stderr)


def program(name, package, folder):
    path = Path(shutil.which(name) or CACHE / folder / "bin" / name)
    if not path.exists():
        if not shutil.which("micromamba"):
            sys.exit(f"Put {name} on PATH, or install micromamba so that it can be fetched.")
        channel = "--override-channels", "-c", "conda-forge"
        run("micromamba", "create", "-y", "-p", CACHE / folder, *channel, f"{package}=*=cpu*")
    return path


def model_file(name):
    model = CACHE / f"{name}.gguf"
    if not model.exists():
        CACHE.mkdir(exist_ok=True)
        # The converter's libraries are needed once, so they get an environment of their own.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            python, draft = Path(scratch, "bin/python"), Path(scratch, model.name)
            run(sys.executable, "-m", "venv", scratch)
            run(python, "-m", "pip", "install", "-q", "gguf", "huggingface_hub", "numpy", "safetensors")
            run(python, __file__, "convert", name, draft)
            draft.replace(model)
    return model


def convert(name, target):
    """Write the model as GGUF. conda-forge's llama.cpp ships no converter."""
    import gguf
    import huggingface_hub

    recipe, source = RECIPES[name], target.parent / "source"
    wanted = ["config.json", "tokenizer*.json", "*.safetensors"]
    huggingface_hub.snapshot_download(f"{PUBLISHER}/{name}", allow_patterns=wanted, local_dir=source)
    config = json.loads((source / "config.json").read_bytes())

    writer = gguf.GGUFWriter(target, recipe.architecture)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    add_tokenizer(writer, source, recipe)
    add_weights(writer, source, recipe, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer, source, recipe):
    import gguf

    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(recipe.pretokenizer)
    writer.add_token_list([tokens[number][0] for number in sorted(tokens)])
    writer.add_token_types([tokens[number][1] for number in sorted(tokens)])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def add_weights(writer, source, recipe, config):
    import gguf
    import numpy
    import safetensors

    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[recipe.architecture.upper()], config["num_hidden_layers"])
    for shard in sorted(source.glob("*.safetensors")):
        for name, tensor in sorted(safetensors.deserialize(shard.read_bytes())):
            # A bfloat16 is the top half of a float32.
            array = (numpy.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(tensor["shape"])
            if count := heads.get(name.split(".")[-2]):  # llama.cpp wants the rotary halves interleaved.
                array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
            precision = "F32" if array.ndim == 1 else recipe.embeddings if "embed" in name else recipe.weights
            kind = gguf.GGMLQuantizationType[precision]
            writer.add_tensor(names.get_name(name, [".weight"]), gguf.quants.quantize(array, kind), raw_dtype=kind)


if __name__ == "__main__":
    if sys.argv[1:2] == ["convert"]:
        convert(sys.argv[2], Path(sys.argv[3]))
    else:
        print(program("llama-server", "llama.cpp", "llama"), model_file("SmolLM2-135M-Instruct"), sep="\n")
