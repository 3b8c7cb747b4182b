// Sends a long prompt with each provider's SDK, with `model` as the last member. Arguments: URL, API key, model.
const { Anthropic } = require("@anthropic-ai/sdk");
const { OpenAI } = require("openai");

async function sendPrompts(baseURL, apiKey, model) {
  const options = { baseURL, apiKey, maxRetries: 0, defaultHeaders: { "X-API-Key": apiKey } };
  const messages = [{ role: "user", content: 'Is "model": "other" a member? '.repeat(1000) }];
  await new OpenAI(options).chat.completions.create({ messages, model });
  await new Anthropic(options).messages.create({ max_tokens: 10, messages, model });
}

sendPrompts(...process.argv.slice(2));
