"""Writes reference.json, the outputs of transformers that the real-model tests expect.

Usage: python reference.py CHAT EMBEDDER RERANKER > reference.json
Each argument is a folder or a repository. Needs torch, transformers and sentence-transformers.
"""
import json
import sys

import torch
import transformers
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

TEXTS = [
    "Hello, world! It's fine; they'RE here.",
    "Crème brûlée à São Paulo, naïve Ångström",
    "你好，世界。今日は良い天気",
    "Привет, мир! Γειά σου",
    "emoji 🙂 and 👩‍💻 too",
    "3.14159 + 1,000,000 = 2026-12-25",
    "  two  spaces\tand a tab\n\nnew lines \r\n end  ",
    "def f(x): return x**2  # $5 [a] <b> unaffable",
]
PROMPTS = ["What is the capital of France?", "Name three colours."]
QUERIES = [
    "How many people live in Berlin?",
    "panda diet",
    "what is the boiling point of water at sea level",
    "I keep getting a segmentation fault when my C program frees a pointer twice, what causes this and how do I fix it?",
    "who wrote hamlet",
]
DOCUMENTS = [
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    "Berlin is well known for its museums.",
    "Giant pandas eat almost nothing but bamboo shoots and leaves.",
    "The red panda lives in the eastern Himalayas.",
    "At sea level, water boils at 100 degrees Celsius.",
    "Water freezes at 0 degrees Celsius.",
    "A double free corrupts the heap, so the program may crash. Set the pointer to NULL after calling free.",
    "C is a programming language created at Bell Labs.",
    "Hamlet is a tragedy written by William Shakespeare around 1600.",
    "A hamlet is a small settlement. " * 55,
]

torch.set_grad_enabled(False)
chat, embedder, reranker = sys.argv[1:]
out = {"transformers": transformers.__version__, "texts": TEXTS, "prompts": PROMPTS, "queries": QUERIES, "documents": DOCUMENTS}

tokenizer = AutoTokenizer.from_pretrained(chat)
model = AutoModelForCausalLM.from_pretrained(chat, dtype=torch.float32)
# tokenizer.json is what the model was trained with; a tokenizer class may replace its pre-tokenizer.
as_published = transformers.PreTrainedTokenizerFast.from_pretrained(chat)
out["chat_tokens"] = as_published(TEXTS).input_ids
out["answers"] = []
for prompt in PROMPTS:
    ids = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt", return_dict=True)
    answer = model.generate(**ids, do_sample=False, max_new_tokens=16)[0, ids["input_ids"].shape[1]:]
    out["answers"].append(tokenizer.decode(answer, skip_special_tokens=True))

out["bert_tokens"] = AutoTokenizer.from_pretrained(embedder)(TEXTS).input_ids
vectors = SentenceTransformer(embedder, device="cpu").encode(TEXTS[:3], normalize_embeddings=True)
out["embeddings"] = [[round(float(x), 5) for x in vector] for vector in vectors]

tokenizer = AutoTokenizer.from_pretrained(reranker)
model = AutoModelForSequenceClassification.from_pretrained(reranker)
out["scores"] = [[round(float(model(**tokenizer([q], [d], return_tensors="pt")).logits), 3) for d in DOCUMENTS] for q in QUERIES]

print("{\n" + ",\n".join(f'"{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in out.items()) + "\n}")
