#!lua
-- The two storage operations of tidegate-core (meter.rs and hold.rs), for a batch of jobs.
-- script.rs packs the arguments, and its tests hold the two implementations together.
--
-- KEYS     the routing key, if any; every counter in the batch, once; the logs of those that are holds; and the
--          key of the sequence number, if any
-- ARGV[1]  the time in microseconds, or 0 for the server's
-- ARGV[2]  the distinct operations
-- ARGV[3]  the jobs: a mode, and pairs of a key and an operation
-- ARGV[4]  how many of the keys are counters
-- ARGV[5]  if every job is a plain charge, each counter's operation and the sum of its costs
-- ARGV[6]  empty, or each counter as the node last read it and the end of its block, for keys that were lost
-- ARGV[7]  the sequence number of a batch that may be sent more than once, or 0
-- ARGV[8]  1 if there is a routing key, which only selects a proxy's shard
--
-- Numbers are doubles, so every value is kept below 2^53.
-- luacheck: read globals redis struct KEYS ARGV

local pack, unpack_bytes, call = struct.pack, struct.unpack, redis.call
local floor, fmod, min, max = math.floor, math.fmod, math.min, math.max

-- The gauge numbered 1 is a plain fixed window.
local DRAIN, CARRYING, ANCHORED, CALENDAR, HOLD = 0, 2, 3, 4, 5
local BY_DRAIN, BY_LAPSE, BY_HOLD = 0, 1, 2
local CHARGE, TAKE, REFUND, RESET, SET_BLOCK, MERGE = 1, 2, 3, 4, 5, 6
local SPEND, OVERDRAW = 0, 1
local COUNTER, COUNTER_BYTES, ENTRY = '<ddddB', 33, '<dd'
local NOTES, NOTES_BYTES, SUM, SUM_BYTES = '<ddd', 24, '<I4d', 12
local OPERATION, OPERATION_BYTES = '<BBBdddddddd', 67
local UNUSED = pack(COUNTER, 0, 0, 0, 0, BY_DRAIN)
local BY_STEP, BY_COUNTER = 0, 1
local MOST_ARGUMENTS = 4000
local EXACT_ENTRIES, CHUNK, LONGEST_WAIT, DEEPEST_DEBT, INEXACT = 1024, 64, 3153600000000000, 2 ^ 52, 2 ^ 53
local LATEST = INEXACT - LONGEST_WAIT
local LAST_KNOWN, LAST_KNOWN_BYTES = '<ddddBd', 41
local SEQUENCE_LIFETIME_MILLIS = 86400000
-- A key's expiry never moves closer, and a key with more than this left to live is zeroed, not deleted. So a node
-- can distinguish a key that was lost from one that was reset or refunded.
local MAX_DELETED_LIFETIME = 11000000

if ARGV[8] == '1' then table.remove(KEYS, 1) end

local clock, spare_millis = tonumber(ARGV[1]), 60000
if clock == 0 then
  local time = call('TIME')
  clock, spare_millis = time[1] * 1000000 + time[2], 2
end

-- The quotient and remainder of (a * b + add) / divisor, by long multiplication where the product is too large.
local function mul_add_div(a, b, add, divisor)
  local sum = a * b + add
  if sum < 2 ^ 52 then
    local rest = sum % divisor
    return (sum - rest) / divisor, rest
  end
  local rest, a_rest = fmod(add, divisor), fmod(a, divisor)
  local quotient, a_quotient = (add - rest) / divisor, (a - a_rest) / divisor
  while b > 0 do
    if b % 2 == 1 then
      quotient, rest = quotient + a_quotient, rest + a_rest
      if rest >= divisor then quotient, rest = quotient + 1, rest - divisor end
    end
    b, a_quotient, a_rest = floor(b / 2), a_quotient * 2, a_rest * 2
    if a_rest >= divisor then a_quotient, a_rest = a_quotient + 1, a_rest - divisor end
  end
  return quotient, rest
end

-- Returns the level, the extra, the window's end and the room.
local function read_meter(op, now, at, level, extra, kind)
  local gauge = op.gauge
  if gauge == DRAIN then
    local period = op.b
    if kind ~= BY_DRAIN or extra >= period then extra = 0 end
    if now > at and level > 0 then
      local drained
      drained, extra = mul_add_div(now - at, op.a, extra, period)
      level = level - drained
    end
    if level <= 0 then level, extra = 0, 0 end
    return level, extra, now, op.capacity - level + (extra + op.c >= period and 1 or 0)
  end

  local length, start, finish = op.a, at, nil
  if gauge == CALENDAR then
    start, finish = op.a, op.b
    if now >= op.b then start, finish = op.b, op.c end
    if now >= op.c then start, finish = op.c, max(op.d, now + 1) end
  elseif gauge ~= ANCHORED then
    start = now - fmod(now, length)
  elseif level == 0 or now >= at + length then
    start, level = now, 0
  end
  finish = finish or start + length
  if gauge ~= CARRYING then
    if at < start then level = 0 end
    return level, 0, finish, op.capacity - level
  elseif at < start then
    level, extra = 0, at + length >= start and level or 0
  elseif kind ~= BY_LAPSE then
    extra = 0
  end
  return level, extra, finish, op.capacity - level - mul_add_div(extra, finish - now, length - 1, length)
end

-- When the counter will equal a new client's. For a drain it is rounded; the key outlives it a little.
local function whole_at(op, now, level, finish)
  local gauge = op.gauge
  if gauge == DRAIN then
    local wait = level * op.b / op.a
    return now + (wait < LONGEST_WAIT and wait or LONGEST_WAIT)
  end
  return gauge == CARRYING and level > 0 and finish + op.a or finish
end

-- Nothing for a value that this script cannot have written.
local function unpack_counter(value)
  local at, level, extra, expires, kind = unpack_bytes(COUNTER, value)
  if kind <= BY_HOLD and at >= 0 and level >= 0 and extra >= 0 and expires >= 0 and expires < INEXACT
    and at < LATEST and level <= DEEPEST_DEBT and extra <= DEEPEST_DEBT then
    return at, level, extra, expires, kind
  end
end

-- `a` to `d` are the gauge's own numbers, in the order of script.rs.
local operations = {}
for position = 1, #ARGV[2], OPERATION_BYTES do
  local gauge, never_refuses, effect, capacity, cost, a, b, c, d, block, reserved =
    unpack_bytes(OPERATION, ARGV[2], position)
  operations[#operations + 1] = {
    gauge = gauge, never_refuses = never_refuses == 1, effect = effect, capacity = capacity, cost = cost,
    a = a, b = b, c = c, d = d, block = block, reserved = reserved,
  }
end

local counter_count = tonumber(ARGV[4])
local values = call('MGET', unpack(KEYS, 1, min(MOST_ARGUMENTS, counter_count)))
while #values < counter_count do
  for _, value in ipairs(call('MGET', unpack(KEYS, #values + 1, min(#values + MOST_ARGUMENTS, counter_count)))) do
    values[#values + 1] = value
  end
end

local is_restored = {}
if ARGV[6] ~= '' then
  for key = 1, counter_count do
    if not values[key] then
      local at, level, extra, expires, kind, blocked_until =
        unpack_bytes(LAST_KNOWN, ARGV[6], (key - 1) * LAST_KNOWN_BYTES + 1)
      if expires > 0 then
        local notes = blocked_until > 0 and pack(NOTES, blocked_until, 0, 0) or ''
        values[key], is_restored[key] = pack(COUNTER, at, level, extra, expires, kind) .. notes, true
      end
    end
  end
end

-- A batch that was already executed only reads its counters.
local is_duplicate = false
if ARGV[7] ~= '0' then
  is_duplicate = (tonumber(call('MGET', KEYS[#KEYS])[1]) or 0) >= tonumber(ARGV[7])
  if not is_duplicate then call('SET', KEYS[#KEYS], ARGV[7], 'PX', SEQUENCE_LIFETIME_MILLIS) end
end

-- Most batches are plain charges that all fit. Then each counter is read and charged once, for its sum, and the
-- reply is the counters as they were, from which the node works out each job's reading. Otherwise nothing is written.
local function charge_sums(sums)
  local keys, charged, lifetimes = KEYS, {}, {}
  for key = 1, counter_count do
    local value = values[key] or UNUSED
    if #value ~= COUNTER_BYTES then return end
    local at, stored_level, stored_extra, stored_expires, kind = unpack_counter(value)
    if not at then return end
    local number, sum = unpack_bytes(SUM, sums, (key - 1) * SUM_BYTES + 1)
    local op, now = operations[number], at > clock and at or clock
    local level, extra, finish, room = read_meter(op, now, at, stored_level, stored_extra, kind)
    local gauge = op.gauge
    -- Before a calendar's first window, charges do not add up.
    if sum > room or gauge == CALENDAR and now < op.a then return end
    local expires = whole_at(op, now, level + sum, finish)
    if expires < stored_expires then expires = stored_expires end
    at, kind = gauge == ANCHORED and finish - op.a or now, gauge == DRAIN and BY_DRAIN or BY_LAPSE
    values[key], charged[key] = value, pack(COUNTER, at, level + sum, extra, expires, kind)
    local millis = (expires - clock) / 1000
    lifetimes[key] = millis - millis % 1 + spare_millis
  end
  for key = 1, counter_count do call('SET', keys[key], charged[key], 'PX', lifetimes[key]) end
  return pack('<dB', clock, BY_COUNTER) .. table.concat(values)
end

local reply = ARGV[5] ~= '' and charge_sums(ARGV[5])
if reply then return reply end

-- Logs that count as empty. Their entries go only with the next push or at the end, because a list vanishes with
-- its last entry, and a server that is handing over the slot fails a script that touches a missing key.
local is_spent = {}

local function push(log, entry)
  if call('RPUSH', log, entry) > 1 and is_spent[log] then call('LTRIM', log, -1, -1) end
  is_spent[log] = nil
end

-- Visits a log's entries from its head (step 1) or its tail (step -1) until `visit` returns true.
local function scan(log, step, visit)
  if is_spent[log] then return end
  local seen, size = 0, 2
  repeat
    local first = step == 1 and seen or -seen - size
    local chunk = call('LRANGE', log, first, first + size - 1)
    for index = 1, #chunk do
      local added, amount = unpack_bytes(ENTRY, chunk[step == 1 and index or #chunk + 1 - index])
      if visit(added, amount, seen + index) then return end
    end
    local more = #chunk == size
    seen, size = seen + size, CHUNK
  until not more
end

-- False for an empty log. Whatever changes the log's tail sets or clears `counter.newest`.
local function newest_entry(counter, log)
  if counter.newest == nil then counter.newest = not is_spent[log] and call('LINDEX', log, -1) end
  return counter.newest
end

local function read_log(counter, op, now, log)
  local lifetime = op.a
  if counter.kind ~= BY_HOLD then
    -- This also fails for a key that is no list.
    is_spent[log] = call('LLEN', log) > 0
    counter.newest = counter.level > 0 and pack(ENTRY, counter.at, counter.level)
    if counter.newest then
      push(log, counter.newest)
      counter.changed = true
    end
    counter.extra, counter.kind, counter.trimmed_to = 0, BY_HOLD, nil
  end

  local level, expired, fits_at, finish, has_live = counter.level, 0, 0, now, false
  if level > 0 then
    -- An earlier job of this batch may have dropped what has expired.
    if counter.trimmed_to ~= now - lifetime or level + op.cost > op.capacity then
      local freed = 0
      scan(log, 1, function(added, amount)
        if added + lifetime <= now then
          level, expired = level - amount, expired + 1
          return false
        end
        has_live = true
        local needed = level + op.cost - op.capacity
        if needed <= 0 or op.cost > op.capacity then return true end
        freed, fits_at = freed + amount, added + lifetime
        return freed >= needed
      end)
      counter.trimmed_to = now - lifetime
    end
    if expired > 0 then
      if has_live then call('LTRIM', log, expired, -1) else is_spent[log] = true end
      counter.newest = nil
    end
    local newest = newest_entry(counter, log)
    assert(newest or level == 0, 'the log was evicted without its counter')
    if newest then finish = unpack_bytes(ENTRY, newest) + lifetime end
    assert(level >= 0 and level <= counter.level and fits_at < INEXACT and finish < INEXACT, 'not a log')
    if level ~= counter.level then counter.at, counter.level, counter.changed = now, level, true end
  end
  return level, fits_at, finish, op.capacity - level
end

-- A log that cannot be read is made again from its counter, as after a change of algorithm.
local function read_hold(counter, op, now, log)
  local is_read, level, fits_at, finish, room = pcall(read_log, counter, op, now, log)
  if is_read then return level, fits_at, finish, room end
  call('DEL', log)
  counter.kind = BY_LAPSE
  return read_log(counter, op, now, log)
end

local function add_to_hold(counter, log, grain, now, amount)
  local newest = newest_entry(counter, log)
  if newest then
    local added, held = unpack_bytes(ENTRY, newest)
    if added == now or (held + amount <= grain and call('LLEN', log) >= EXACT_ENTRIES) then
      counter.newest = pack(ENTRY, now, held + amount)
      return call('LSET', log, -1, counter.newest)
    end
  end
  counter.newest = pack(ENTRY, now, amount)
  push(log, counter.newest)
end

-- Takes from the entry that holds what was added at `since`. It is found by halving, since thousands of slots
-- may have been taken after it.
local function remove_from_hold(log, op, now, since, amount)
  local length = is_spent[log] and 0 or call('LLEN', log)
  local first, index, time, held = 0, length, nil, nil
  while first < index do
    local middle = floor((first + index) / 2)
    local added, entry_amount = unpack_bytes(ENTRY, call('LINDEX', log, middle))
    if added < since then first = middle + 1 else index, time, held = middle, added, entry_amount end
  end
  if not time or since + op.a <= now or (time ~= since and op.b == 0) then return 0 end
  if amount < held then
    call('LSET', log, index, pack(ENTRY, time, held - amount))
    return amount
  end
  if length == 1 then
    is_spent[log] = true
  else
    call('LREM', log, index < length / 2 and 1 or -1, pack(ENTRY, time, held))
  end
  return held
end

-- Returns the level and the extra once the cost is taken off, the newest spending first.
local function credit(op, level, extra, log)
  local amount = op.cost
  if op.gauge == HOLD and level > 0 then
    local emptied, left, time, rest = 0, amount, nil, nil
    scan(log, -1, function(added, held)
      if held > left then
        time, rest = added, held - left
        return true
      end
      emptied, left = emptied + 1, left - held
    end)
    if time then
      call('LTRIM', log, 0, -emptied - 1)
      call('LSET', log, -1, pack(ENTRY, time, rest))
    else
      is_spent[log] = true
    end
  end
  if amount < level then return level - amount, extra end
  return 0, op.gauge == DRAIN and 0 or max(extra - (amount - level), 0)
end

-- Returns the level and the extra once what is left of the receipt's charge is taken off.
local function refund_meter(op, now, level, extra, receipt)
  local amount = op.cost
  local left, left_extra = read_meter(op, now, receipt.at, receipt.level, receipt.extra, receipt.kind)
  if op.gauge == DRAIN then
    if left > amount then left, left_extra = amount, 0 end
    local borrow = extra < left_extra and 1 or 0
    level = max(level + borrow - left, 0)
    return level, level == 0 and 0 or extra + borrow * op.b - left_extra
  elseif left > 0 then
    return max(level - amount, 0), extra
  end
  return level, max(extra - min(amount, left_extra), 0)
end

local function write(counter, op, now, level, extra, finish)
  local gauge = op.gauge
  counter.at = gauge == ANCHORED and finish - op.a or now
  counter.level, counter.extra = level, gauge == HOLD and 0 or extra
  counter.kind = gauge == DRAIN and BY_DRAIN or gauge == HOLD and BY_HOLD or BY_LAPSE
  if level + counter.extra > 0 then counter.expires = max(counter.expires, whole_at(op, now, level, finish)) end
  counter.changed = true
end

-- Adds what is left of `usage`, which a node admitted without the store, whether or not it fits.
local function merge_usage(counter, op, now, log, usage)
  local at = min(usage.at, now)
  if op.gauge == HOLD then
    local level, _, finish = read_hold(counter, op, now, log)
    local amount = min(usage.level, DEEPEST_DEBT - level)
    if amount == 0 or at + op.a <= now then return end
    -- The log stays sorted by time.
    if level > 0 then at = max(at, finish - op.a) end
    add_to_hold(counter, log, op.b, at, amount)
    return write(counter, op, now, level + amount, 0, at + op.a)
  end
  local level, extra, finish = read_meter(op, now, counter.at, counter.level, counter.extra, counter.kind)
  local added_level, added_extra, usage_finish = read_meter(op, now, at, usage.level, usage.extra, usage.kind)
  if op.gauge == DRAIN then added_extra = 0 end
  if added_level + added_extra == 0 then return end
  if level == 0 then finish = usage_finish end
  write(counter, op, now, min(level + added_level, DEEPEST_DEBT), min(extra + added_extra, DEEPEST_DEBT), finish)
end

-- A bucket that takes reservations notes the largest, and when it was last charged while it held no more.
local function note_level(counter, op, now, level)
  counter.largest_reserved = max(counter.largest_reserved or 0, op.reserved)
  if level <= counter.largest_reserved then counter.low_at = now end
end

-- A value that is no counter is a new client's, lest one key fail every batch that it is in.
-- Notes follow the counter only while it has a block or takes reservations.
local counters = {}
for key = 1, counter_count do
  local value = values[key] or UNUSED
  local has_notes = #value == COUNTER_BYTES + NOTES_BYTES
  local at, level, extra, expires, kind = unpack_counter((has_notes or #value == COUNTER_BYTES) and value or UNUSED)
  local counter = {
    at = at or 0, level = level or 0, extra = extra or 0, expires = expires or 0, kind = kind or BY_DRAIN,
    changed = is_restored[key],
  }
  if at and has_notes then
    local blocked_until, largest, low_at = unpack_bytes(NOTES, value, COUNTER_BYTES + 1)
    counter.blocked_until = blocked_until > clock and blocked_until < INEXACT and blocked_until
    counter.largest_reserved, counter.low_at = kind == BY_DRAIN and largest > 0 and largest, low_at
  end
  counters[key] = counter
end

local replies, replied, logs = { pack('<dB', clock, BY_STEP) }, 1, {}
local keys, ops, nows, levels, extras, finishes, rooms = {}, {}, {}, {}, {}, {}, {}
local packed, position = ARGV[3], 1
while position <= #packed do
  local mode, count, admitted
  mode, count, position = unpack_bytes('<BI4', packed, position)
  admitted = mode == CHARGE or mode == TAKE
  -- A refund's receipt, or a merge's usage.
  local operand, _
  if mode == REFUND or mode == MERGE then
    operand = {}
    operand.at, operand.level, operand.extra, _, operand.kind, position = unpack_bytes(COUNTER, packed, position)
  end

  for step = 1, count do
    local key, number, level, extra, finish, room
    key, number, position = unpack_bytes('<I4I4', packed, position)
    local counter, op = counters[key], operations[number]
    local now = counter.at > clock and counter.at or clock
    if op.gauge == HOLD then logs[key] = KEYS[key] .. ':log' end
    if mode == MERGE then
      if not is_duplicate then merge_usage(counter, op, now, logs[key], operand) end
    elseif mode >= RESET then
      counter.expires = max(counter.expires, counter.blocked_until or 0)
      if mode == RESET then counter.level, counter.extra, counter.kind = 0, 0, BY_DRAIN end
      counter.blocked_until, counter.changed = mode == SET_BLOCK and op.block > 0 and now + op.block, true
    end
    if op.gauge == HOLD then
      level, extra, finish, room = read_hold(counter, op, now, logs[key])
    else
      level, extra, finish, room = read_meter(op, now, counter.at, counter.level, counter.extra, counter.kind)
    end
    local fits = op.cost <= room
    if not fits then
      admitted = admitted and (op.never_refuses or mode == TAKE)
      -- The rate may have been lowered since the counter was written, and then it must live longer.
      local expires = whole_at(op, now, level, finish)
      if level > 0 and expires > counter.expires + 1000000 + (op.gauge == DRAIN and op.b / op.a or 0) then
        counter.expires, counter.changed = expires, true
      end
      if op.block > 0 and mode <= CHARGE and op.cost > 0 and op.cost <= op.capacity
        and not counter.blocked_until then
        counter.blocked_until, counter.changed = now + op.block, true
      end
    end
    replied = replied + 1
    if counter.blocked_until then
      replies[replied] = pack('<ddddBd', now, level, extra, finish, fits and 3 or 2, counter.blocked_until)
      admitted = admitted and op.never_refuses
      if op.effect == SPEND then room = 0 end
    else
      replies[replied] = pack('<ddddB', now, level, extra, finish, fits and 1 or 0)
    end
    keys[step], ops[step], nows[step], levels[step] = key, op, now, level
    extras[step], finishes[step], rooms[step] = extra, finish, room
  end

  if mode ~= REFUND and not is_duplicate then
    for step = 1, count do
      local key, op, now, finish = keys[step], ops[step], nows[step], finishes[step]
      local cost = mode == TAKE and min(op.cost, rooms[step]) or op.cost
      local effect, fits = op.effect, cost <= rooms[step]
      if effect == OVERDRAW then
        cost = min(cost, DEEPEST_DEBT - levels[step])
      elseif effect ~= SPEND then
        local level, extra = credit(op, levels[step], extras[step], logs[key])
        counters[key].newest = nil
        write(counters[key], op, now, level, extra, finish)
      end
      if cost > 0 and (effect == OVERDRAW or effect == SPEND and admitted and fits) then
        if op.gauge == HOLD then
          add_to_hold(counters[key], logs[key], fits and op.b or DEEPEST_DEBT, now, cost)
          finish = now + op.a
        elseif op.reserved > 0 or counters[key].largest_reserved then
          note_level(counters[key], op, now, levels[step])
        end
        write(counters[key], op, now, levels[step] + cost, extras[step], finish)
      end
    end
  elseif not is_duplicate then
    local op, now, level, extra, receipt = ops[1], nows[1], levels[1], extras[1], operand
    if op.gauge == HOLD then
      level = level - remove_from_hold(logs[keys[1]], op, now, receipt.at, op.cost)
      counters[keys[1]].newest = nil
    else
      -- Other refunds may have let this charge sink and drain sooner than its receipt says. Then only what is
      -- left if it drained first of all is surely its own.
      if op.reserved > 0 and (counters[keys[1]].low_at or 0) > receipt.at then
        receipt.level = min(receipt.level, op.reserved)
      end
      level, extra = refund_meter(op, now, level, extra, receipt)
    end
    write(counters[keys[1]], op, now, level, extra, finishes[1])
  end
end

for key = 1, #counters do
  local counter = counters[key]
  local blocked_until = counter.blocked_until
  if counter.changed and counter.level + counter.extra == 0 and not blocked_until then
    if counter.expires > clock + MAX_DELETED_LIFETIME then
      local millis = floor((counter.expires - clock) / 1000) + spare_millis
      call('SET', KEYS[key], pack(COUNTER, 0, 0, 0, counter.expires, BY_DRAIN), 'PX', millis)
      if logs[key] then call('DEL', logs[key]) end
    else
      call('DEL', KEYS[key], logs[key] or KEYS[key])
    end
    is_spent[logs[key] or KEYS[key]] = nil
  elseif counter.changed then
    local millis = floor((max(counter.expires, blocked_until or 0, clock) - clock) / 1000) + spare_millis
    local value = pack(COUNTER, counter.at, counter.level, counter.extra, counter.expires, counter.kind)
    if blocked_until or counter.largest_reserved then
      value = value .. pack(NOTES, blocked_until or 0, counter.largest_reserved or 0, counter.low_at or 0)
    end
    call('SET', KEYS[key], value, 'PX', millis)
    if logs[key] then call('PEXPIRE', logs[key], millis) end
  end
end
for log, is_left in pairs(is_spent) do
  if is_left then call('DEL', log) end
end
return table.concat(replies)
