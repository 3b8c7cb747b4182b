# yaml-language-server: $schema=../schema/policy.schema.json
# A language-model API that is limited and sold by the token. Each call reserves an estimate, and is then
# charged what its answer reports. Have the model's server report usage in every stream, asked or not:
# a stream without it costs the estimate. Streams from /v1/responses have it under `response`.
listen: 127.0.0.1:8080
upstream: model
admin: {listen: 127.0.0.1:9090, token: "${TIDEGATE_ADMIN_TOKEN}"}

# Model servers ignore `_method` in a body, so prompts need not be buffered to look for one.
clients: {body_method_override: false}

upstreams:
  model:
    servers: [http://127.0.0.1:3000]
    response_timeout: 5min
    # The model's server gets your key, and never a customer's.
    withhold: [identity]
    set_headers: {Authorization: "Bearer ${MODEL_API_KEY}"}

plans:
  trial: {priority: 1}
  team: {priority: 10}

# The upstream gets your key, so only the metered endpoints and the list of models are open to customers.
# Everything else, such as your files and stored responses, needs a scope that no plan grants, and gets 403.
# Ids in a request body, such as `previous_response_id` and `file_id`, still reach the upstream.
routes:
  - {name: models, path: /v1/models, method: GET, auth: required}
  - name: inference
    path: [/v1/chat/completions, /v1/completions, /v1/responses, /v1/embeddings]
    method: POST
    auth: required
  - {name: unmetered, path: /**, scopes: [operator], private: true}

limits:
  strangers: {rate: 60/min, by: ip, unless: {authenticated: true}}
  requests: {rate: 500/min, by: account, when: {authenticated: true}}
  at-once: {concurrent: 8, by: account, when: {route: inference, authenticated: true}}
  tokens:
    rate: 90000/min
    by: account
    when: {route: inference, authenticated: true}
    cost: {estimate: 2000, from: "json:usage.total_tokens + response.usage.total_tokens"}
    count: {status: [2xx]}

quotas:
  monthly-tokens:
    # Calls in flight are charged in full, so an account can exceed this by the cost of 8 calls (`at-once`).
    included: 1000000/month
    when: {route: inference}
    cost: {estimate: 2000, from: "json:usage.total_tokens + response.usage.total_tokens"}
    count: {status: [2xx]}
    overrides:
      - {when: {plan: team}, included: 50000000/month, then: bill, price: "0.000002"}
