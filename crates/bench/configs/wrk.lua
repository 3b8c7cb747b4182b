-- Sends in turn the requests in the file named by the first argument, each ended by a byte of 1,
-- and prints the totals as JSON.
-- luacheck: globals init request done

---@type string[]
local requests = {}
local sent = 0

---@param args string[]
function init(args)
  local file = assert(io.open(args[1], "rb"))
  for text in file:read("*a"):gmatch("(.-)\1") do
    requests[#requests + 1] = text
  end
  file:close()
end

---@return string
function request()
  sent = sent % #requests + 1
  return requests[sent]
end

---@param summary {requests: integer, bytes: integer, errors: table<string, integer>}
function done(summary)
  local errors = summary.errors
  print(string.format(
    '{"answered": %.0f, "refused": %.0f, "failed": %.0f, "bytes": %.0f}',
    summary.requests, errors.status, errors.connect + errors.read + errors.write + errors.timeout, summary.bytes
  ))
end
