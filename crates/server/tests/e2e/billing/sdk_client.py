"""Sends one request with an SDK, and prints its status and retry count."""

import sys

import anthropic
import openai

provider, base_url, api_key = sys.argv[1:]
messages = [{"role": "user", "content": "hello"}]
try:
    if provider == "anthropic":
        client = anthropic.Anthropic(base_url=base_url, api_key=api_key)
        client.messages.create(model="large", max_tokens=1, messages=messages)
    else:
        client = openai.OpenAI(base_url=base_url, api_key=api_key)
        client.chat.completions.create(model="large", messages=messages)
except (anthropic.RateLimitError, openai.RateLimitError) as error:
    print(error.status_code, error.request.headers["x-stainless-retry-count"])
