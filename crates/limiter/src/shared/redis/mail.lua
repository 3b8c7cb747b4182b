#!lua
-- A node's mailbox: a list of letters from other nodes. Every errand answers with a list.
--
-- KEYS[1]  the mailbox
-- ARGV[1]  the errand
-- ARGV[2]  the letter, to post or to withdraw
-- luacheck: read globals redis KEYS ARGV

local mailbox, errand, letter = KEYS[1], ARGV[1], ARGV[2]
-- Nobody empties the mailbox of a node that has died.
local MOST_LETTERS, LIFETIME_MILLIS, MOST_COLLECTED = 100000, 10000, 1000

if errand == 'post' then
  if redis.call('LLEN', mailbox) >= MOST_LETTERS then return {} end
  redis.call('RPUSH', mailbox, letter)
  redis.call('PEXPIRE', mailbox, LIFETIME_MILLIS)
  return { letter }
elseif errand == 'withdraw' then
  return redis.call('LREM', mailbox, 1, letter) > 0 and { letter } or {}
end
local letters = redis.call('LRANGE', mailbox, 0, MOST_COLLECTED - 1)
if #letters > 0 then redis.call('LTRIM', mailbox, #letters, -1) end
return letters
