"""Two public models from Hugging Face, fetched once into the cache.

Converting T5 needs PyTorch and Transformers, so they get an environment of their own.
"""

import os
import shutil
import subprocess
import venv
from importlib.metadata import version
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "autotune" / "public"
TOOLS = CACHE / "tools"
MINILM, T5 = "Xenova/all-MiniLM-L6-v2", "google-t5/t5-small"


def _tool(name):
    if not (TOOLS / "installed").exists():
        venv.create(TOOLS, clear=True, symlinks=True, with_pip=True)
        wheels = ("torch==2.13.0", "transformers", "sentencepiece")
        pip = [TOOLS / "bin" / "pip", "install", "--quiet", "--no-compile", *wheels]
        subprocess.run([*pip, f"ctranslate2=={version('ctranslate2')}"], check=True)
        (TOOLS / "installed").touch()
    return TOOLS / "bin" / name


def _python(code, *arguments, text=None):
    command = [_tool("python"), "-c", f"import sys\n{code}", *arguments]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def minilm():
    """The ONNX file."""
    if not (path := CACHE / "all-MiniLM-L6-v2.onnx").exists():
        code = "import huggingface_hub as hub; print(hub.hf_hub_download(*sys.argv[1:]))"
        fetched = _python(code, MINILM, "onnx/model.onnx").strip()
        shutil.copy(fetched, path.with_suffix(".part")).rename(path)
    return path


def t5():
    """The converted model's folder."""
    if not (folder := CACHE / "t5-small").exists():
        part = folder.with_suffix(".part")
        convert = [_tool("ct2-transformers-converter"), "--model", T5, "--output_dir", part]
        subprocess.run([*convert, "--force"], check=True)
        part.rename(folder)
    return folder


def t5_tokens(sentences):
    """The sentences as T5 reads them: one a line, with spaces between the tokens."""
    code = (
        "from transformers import AutoTokenizer\n"
        "tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])\n"
        "for line in sys.stdin:\n"
        "    print(*tokenizer.convert_ids_to_tokens(tokenizer.encode(line.strip())))"
    )
    return _python(code, T5, text="".join(f"{sentence}\n" for sentence in sentences))
