-- Whose job is next. RQ's list holds every job that waits, and these keys only choose from it:
--   the ring    the parties (runs or evaluations) that have jobs waiting, in the order of their turns
--   a line      one party's jobs, in order
--   the places  a number for each job in a line, from which its index in RQ's list follows
-- Stock RQ and older releases change the list alone, so these keys are checked against it.
local function queue_key(queue) return RQ .. ':queue:' .. queue end
local function ring_key(queue) return P .. ':turns:' .. queue end
local function line_key(queue, party) return ring_key(queue) .. ':of:' .. party end
local function places_key(queue) return ring_key(queue) .. ':places' end

-- The job's index in RQ's list, or false, and its place if it has one. Places count from the tail,
-- whose own is under '', so work at the head moves none. A search is the last resort: it is O(n).
local function locate(queue, id)
  local place, tail = unpack(call('HMGET', places_key(queue), id, ''))
  local index = place and tail and place - tail - 1
  if index and call('LINDEX', queue_key(queue), int(index)) == id then return index, place end
  return call('LPOS', queue_key(queue), id), place
end

-- A list is cheap to shorten only at its ends, so the job at the head moves into the gap.
local function extract(queue, id)
  local list, places = queue_key(queue), places_key(queue)
  local head, index, place = call('LINDEX', list, 0), locate(queue, id)
  call('HDEL', places, id)
  if not index then return false end
  if place and call('HEXISTS', places, head) == 1 then
    call('LSET', list, int(index), head)
    call('LPOP', list)
    return call('HSET', places, head, place)
  end
  return call('LREM', list, 1, id) -- A job that is in no line must keep the head.
end

-- Takes the job whose turn it is out of RQ's list. One that is in no line goes when it is the head.
local function next_job(queue)
  local list, ring, places = queue_key(queue), ring_key(queue), places_key(queue)
  local head = call('LINDEX', list, 0)
  if not head then return false end
  while call('HEXISTS', places, head) == 1 do
    local party = call('LINDEX', ring, 0)
    if not party then break end
    local line = line_key(queue, party)
    local id = call('LPOP', line)
    local waits = id == head or (id and call('HEXISTS', places, id) == 1 and extract(queue, id))
    if call('EXISTS', line) == 0 then
      call('LPOP', ring)
    elseif waits and call('LLEN', ring) > 1 then
      call('RPUSH', ring, call('LPOP', ring))
    end
    if id == head then break elseif waits then return id end
  end
  call('HDEL', places, head)
  return call('LPOP', list)
end

-- `command` is RPUSH, or LPUSH to go before all others.
local function line_up(command, queue, id, party)
  local ring, line, places = ring_key(queue), line_key(queue, party), places_key(queue)
  local length = call(command, queue_key(queue), id)
  if length == 1 then -- Whatever is still in line was cancelled, or taken by a stock worker.
    for _, gone in ipairs(call('LRANGE', ring, 0, -1)) do call('DEL', line_key(queue, gone)) end
    call('DEL', ring, places)
  end
  local last = command == 'RPUSH'
  local tail = call('HINCRBY', places, '', last and 1 or 0)
  call('HSET', places, id, int(last and tail or tail - length + 1))
  if call(command, line, id) == 1 then call(command, ring, party) end
  for _, key in ipairs({ ring, line, places }) do call('PEXPIRE', key, KEEP) end
end
