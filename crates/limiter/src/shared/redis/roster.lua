#!lua
-- The live nodes in the order of joining. Returns the index of the calling node, from 0.
--
-- KEYS[1]  the roster: for each node, its id and the time in milliseconds at which its entry expires
-- ARGV[1]  the calling node's id, of 8 bytes
-- ARGV[2]  1 to add or renew its entry, 0 to remove it
-- luacheck: read globals redis struct KEYS ARGV

local ENTRY, ENTRY_BYTES, LIFETIME_MILLIS = '<c8d', 16, 5000

local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local roster, entries, rank = redis.call('MGET', KEYS[1])[1] or '', {}, nil
for position = 1, #roster - ENTRY_BYTES + 1, ENTRY_BYTES do
  local id, expires_at = struct.unpack(ENTRY, roster, position)
  if id == ARGV[1] then rank = #entries end
  if id == ARGV[1] or expires_at > now then entries[#entries + 1] = struct.pack(ENTRY, id, expires_at) end
end
rank = rank or #entries
entries[rank + 1] = ARGV[2] == '1' and struct.pack(ENTRY, ARGV[1], now + LIFETIME_MILLIS) or ''
redis.call('SET', KEYS[1], table.concat(entries), 'PX', LIFETIME_MILLIS)
return rank
