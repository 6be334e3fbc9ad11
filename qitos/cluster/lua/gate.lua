-- The limits of one endpoint, shared by every process that calls it.
local function gate_key(name) return P .. ':gate:' .. name end

-- Answers the ms until the next request is due, and how many of `ticket` and those behind it may go.
-- `gap` and `token_gap` are the ms that this request takes out of the rpm and tpm allowances.
-- `priority` is 'bulk' for an evaluation's requests, which stand in line behind all others.
function ops.enter_gate(name, priority, ticket, most, gap, token_gap, ...)
  local key = gate_key(name)
  local open, line = key .. ':open', key .. ':line'
  if call('ZSCORE', open, ticket) then return { 0, 1 } end
  local state = call('HMGET', key, 'paused', 'next_request', 'next_tokens', 'window')
  local next_request, next_tokens = tonumber(state[2]) or 0, tonumber(state[3]) or 0
  local wait = math.max(tonumber(state[1]) or 0, next_request, next_tokens) - now()
  local limit = math.floor(math.min(tonumber(most) or 1e9, tonumber(state[4]) or 1e9))

  -- Each process has one request in line, so a busy process cannot starve the others.
  call('ZREMRANGEBYSCORE', open, 0, int(now()))
  local ahead, waiting = 0, call('ZRANGE', line, 0, -1)
  for _, other in ipairs(waiting) do
    local theirs = call('GET', key .. ':waiting:' .. other)
    if other == ticket or (theirs == 'bulk' and priority ~= 'bulk') then break end
    if theirs then ahead = ahead + 1 else call('ZREM', line, other) end
  end
  local paced = tonumber(gap) > 0 or tonumber(token_gap) > 0
  local room = limit - call('ZCARD', open)
  if wait > 0 or room <= ahead or (paced and ahead > 0) then
    call('ZADD', line, 'NX', int(now() * (priority == 'bulk' and 2 or 1)), ticket)
    call('SET', key .. ':waiting:' .. ticket, priority, 'PX', 500)
    call('PEXPIRE', line, LEASE)
    return { math.max(math.ceil(wait), 0), 0 }
  end
  local others = #waiting
  if others > 0 and call('ZREM', line, ticket) == 1 then
    call('DEL', key .. ':waiting:' .. ticket)
    others = others - 1
  end
  local lease = int(now() + LEASE)
  local admitted = { lease, ticket }
  for at, behind in ipairs({ ... }) do -- Only its share of the room, if others wait too.
    if paced or at >= math.floor(room / (others + 1)) then break end
    admitted[2 * at + 1], admitted[2 * at + 2] = lease, behind
  end
  call('ZADD', open, unpack(admitted))
  call('PEXPIRE', open, 2 * LEASE)
  if paced then
    -- Count from when a slightly late request was due, or the real rate would be below the limit.
    local function after(due, by) return string.format('%.3f', math.max(due, now() - math.min(by, 20)) + by) end
    call('HSET', key, 'next_request', after(next_request, tonumber(gap)),
      'next_tokens', after(next_tokens, tonumber(token_gap)))
    call('PEXPIRE', key, int(600000 + gap + token_gap))
  end
  return { 0, #admitted / 2 }
end

function ops.renew_gate(name, ...)
  local open = gate_key(name) .. ':open'
  for _, ticket in ipairs({ ... }) do call('ZADD', open, 'XX', int(now() + LEASE), ticket) end
  call('PEXPIRE', open, 2 * LEASE)
end

-- `age` is how many ms ago the request was admitted. `back_off`, if given, reports a 429.
function ops.leave_gate(name, ticket, token_gap, age, back_off)
  local key = gate_key(name)
  local in_flight = call('ZCARD', key .. ':open')
  call('ZREM', key .. ':open', ticket)
  local state = call('HMGET', key, 'paused', 'window', 'halved', 'next_tokens')
  local window = tonumber(state[2])
  if state[4] and tonumber(token_gap) ~= 0 then call('HINCRBYFLOAT', key, 'next_tokens', token_gap) end
  if back_off then
    call('HSET', key, 'paused', int(math.max(tonumber(state[1]) or 0, now() + back_off)))
    if now() - age >= (tonumber(state[3]) or 0) then -- Once for a burst, not for each of its 429s.
      local halved = math.max(1, math.min(window or in_flight, in_flight) / 2)
      call('HSET', key, 'window', tostring(halved), 'halved', int(now() + 1))
    end
    call('PEXPIRE', key, int(600000 + back_off))
  elseif window and in_flight >= math.floor(window) then
    call('HSET', key, 'window', tostring(window + math.max(1 / window, 0.1)))
  end
end
